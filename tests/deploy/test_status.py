"""`loadgate status` and `report` on the installed chart, with no flag but the kubeconfig."""

import signal

from loadgate_lab import manifests
from loadgate_lab.presets import quick_policy
from loadgate_lab.processes import wait_for
from loadgate_policies.model.keys import TAINT
from tests.support.faults import with_clock
from tests.support.helm import helm
from tests.support.kubelet import start_deployments
from tests.support.live import (
    account,
    add_machines,
    loadgate,
    namespace_with,
    on,
    refuse,
    report,
    scheduler_for,
    wait_for_reading,
    words,
)
from tests.support.releases import install, restricted_namespace


def problems(status):
    return " ".join(fault["problem"] for fault in status["faults"])


def test_from_healthy_to_each_fault(lab):
    namespace, shop = restricted_namespace(lab, "status"), namespace_with(lab, "shop", "enabled")
    add_machines(lab, hot=0.9, cool=0.2)
    prometheus, one = lab.start_prometheus(), {"replicas": 1}
    values = {"prometheus": {"url": prometheus.url}, "policy": quick_policy(max_age="10s")}
    values |= {"annotator": one, "scheduler": one, "routing": one}
    install(lab, "4", namespace, values)
    named = manifests.deployment("named", 0, manifests.pod("", schedulerName="loadgate"))
    lab.cluster.request("POST", f"/apis/apps/v1/namespaces/{shop}/deployments", named)
    pods = start_deployments(lab, namespace)
    wait_for_reading(lab, "hot", 0.9)
    wait_for("routing", lambda: scheduler_for(lab, shop) == "loadgate")
    refuse(lab, "picky", metadata={"namespace": shop}, **on("hot"))

    status = report("status", lab=lab)
    assert (status["ok"], status["unchecked"], status["hotNodes"]) == (True, [], 1)
    assert [leader["live"] for leader in status["leaders"].values()] == [True, True]
    assert status["routing"] == {"scope": "labelled", "namespaces": ["shop"], "working": True}
    assert (status["waitingPods"], status["dependants"]) == (["shop/picky"], ["shop/Deployment/named"])
    assert status["readings"]["cpu"] == {"fresh": 2, "nodes": 2}
    assert status["schedulerVersion"] == status["apiServerVersion"].partition("+")[0].partition("-")[0]
    assert "loadgate is working" in loadgate("status", lab=lab, command=with_clock(600)).stdout
    assert report("report", "--since=2m", lab=lab)["metrics"][0]["parts"][0]["nodes"] == 2

    rules = [{"apiGroups": [""], "resources": ["nodes", "configmaps"], "verbs": ["list"]}]
    limited = lab.kubeconfig_for({"token": account(lab, "limited", rules)})
    screen = words(loadgate("status", "--kubeconfig", limited).stdout)
    assert 'cannot get resource "leases"' in screen and "No fault in what could be checked" in screen

    pods["router"][0].terminate(signal.SIGKILL)
    assert (
        problems(report("status", lab=lab, code=1)) == "The router does not answer, so no pod is routed or falls back."
    )
    pods["scheduler"][0].terminate(signal.SIGKILL)
    pods["annotator"][0].terminate()
    lab.cluster.request("PATCH", "/api/v1/nodes/hot", {"spec": {"taints": [TAINT]}})
    wait_for(
        "explain to say so", lambda: "is not running" in report("explain", "picky", "-n", shop, lab=lab)["conclusion"]
    )
    install(lab, "4", namespace, values | {"scheduler": one | {"image": {"tag": "v1.99.0"}}})
    status = report("status", lab=lab, code=1)
    for problem in (
        "No annotator leads",
        "loadgate is not running",
        "is newer",
        "fresh reading",
        "Our taint",
        "1 in all",
    ):
        assert problem in problems(status)
    assert (status["strandedPods"], status["waitingPods"]) == (["shop/picky"], [])

    install(lab, "4", namespace, values | {"policy": {"preset": "default", "maxWait": "soon"}})
    screen = words(loadgate("status", lab=lab, code=1).stdout)
    assert "The installed policy is wrong" in screen and "kubectl -n status logs" in screen
    helm("4", "uninstall", "loadgate", "-n", namespace, "--no-hooks", lab=lab)
