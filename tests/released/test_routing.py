"""Chart values for the router, and a preset with overrides, keep their meaning."""

from pathlib import Path

import yaml

from loadgate_policies.policy.loading import load_policy
from tests.support.helm import render

VALUES = Path(__file__).parent / "values-v1-routing.yaml"


def test_the_router():
    router = render("-f", VALUES)["Deployment", "loadgate-router"]["spec"]
    pod = router["template"]["spec"]
    (container,) = pod["containers"]
    assert (router["replicas"], pod["hostNetwork"], container["resources"]["requests"]["cpu"]) == (3, True, "60m")
    assert {"--namespaces=all", "--listen=0.0.0.0:10260", "--log-level=debug"} <= set(container["args"])
    assert "router-certificate" in [volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume]


def test_the_scheduler_and_the_policy(tmp_path):
    objects = render("-f", VALUES)
    assert not any(each["metadata"].get("namespace") == "kube-system" for each in objects.values())
    (configuration,) = objects["ConfigMap", "loadgate-scheduler"]["data"].values()
    assert yaml.safe_load(configuration)["percentageOfNodesToScore"] == 0
    policy = tmp_path / "policy.yaml"
    policy.write_text(objects["ConfigMap", "loadgate-policy"]["data"]["policy.yaml"])
    assert load_policy(str(policy)).policy.metrics["cpu"].threshold == 0.8
