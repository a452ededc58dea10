"""Real Prometheus → annotator → extender → real kube-scheduler."""

import signal
import time

import pytest

from loadgate_lab import manifests
from loadgate_lab.presets import quick_policy
from loadgate_lab.processes import wait_for
from tests.support.live import Stack, on, place, placed, refuse, refused, rewrite, wait_for_reading

pytestmark = pytest.mark.core


def test_a_hot_node_gets_no_pods_until_it_cools(lab):
    stack = Stack(lab, quick_policy(), hot=0.9, cool=0.2)
    assert set(place(lab, "web", 10)) == {"cool"}
    assert "1 loadgate: cpu is over its threshold" in refuse(lab, "picky", **on("hot"))
    lab.exporter.machines["hot"].cpu = 0.3
    assert placed(lab, "picky") == ["hot"]
    wait_for("our mark to go", lambda: not any("waiting-pods" in node.annotations for node in lab.nodes().values()))
    assert stack.annotator.process.stop(signal.SIGTERM) == stack.extender.process.stop(signal.SIGTERM) == 0


def test_with_prometheus_stopped_readings_expire_and_pods_schedule_as_stock(lab):
    stack = Stack(lab, quick_policy(max_age="5s"), hot=0.9, cool=0.2)
    refuse(lab, "picky", **on("hot"))
    stack.prometheus.process.stop()
    assert placed(lab, "picky", timeout=5 + 1 + 30) == ["hot"]
    assert lab.nodes()["hot"].annotations["cpu"].startswith("0.9000,")
    assert set(place(lab, "web", 6, cpu="1")) == {"hot", "cool"}
    stack.annotator.process.wait_until_serving(f"{stack.annotator.url}/healthz")


def test_with_the_extender_killed_pods_still_schedule(lab):
    stack = Stack(lab, quick_policy(), hot=0.9)
    refuse(lab, "before")
    stack.extender.process.stop()
    assert place(lab, "after", 3) == ["hot"] * 3


def test_a_pod_that_waits_spares_a_hot_node_and_preempts_on_a_cool_one(lab):
    Stack(lab, quick_policy(waits="all"), hot=0.9, cool=0.2)
    lab.cluster.request(
        "POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "high"}, "value": 1000}
    )
    for name in ("hot", "cool"):
        # Full by requests, and long since part of the readings.
        lab.create([manifests.pod(f"on-{name}", cpu="15", nodeName=name)])
        lab.cluster.request(
            "PATCH", f"/api/v1/namespaces/default/pods/on-{name}/status", manifests.running(time.time() - 3600)
        )
    refuse(lab, "wants-hot", saying="Insufficient cpu", cpu="4", priorityClassName="high", **on("hot"))
    assert place(lab, "wants-any", cpu="4", priorityClassName="high") == ["cool"]
    assert {name: pod.node for name, pod in lab.pods().items()} == {
        "on-hot": "hot",
        "wants-hot": "",
        "wants-any-0": "cool",
    }


def test_both_services_follow_an_edit_and_ignore_a_broken_one(lab):
    policy = quick_policy()
    stack = Stack(lab, policy, warm=0.6)
    services = stack.annotator, stack.extender
    policy["metrics"]["cpu"]["threshold"] = "50%"
    policy["metrics"]["ram"] = policy["metrics"].pop("memory")
    rewrite(stack.policy_file, policy)
    wait_for("the annotator to follow", lambda: set(lab.nodes()["warm"].annotations) == {"cpu", "ram"})
    wait_for("the extender to follow", lambda: refused(stack.extender, "warm"))

    rewrite(stack.policy_file, stack.policy_file.read_text().replace("50%", "95"))
    for service in services:
        wait_for("the refusal", lambda s=service: s.metric("loadgate_policy_reloads_total", result="failure") == 1)
        assert service.metric("loadgate_policy_last_reload_successful") == 0
        assert 'did you mean "95%"' in service.process.log()
    wait_for_reading(lab, "warm", 0.3, "ram", since=time.time())
    refuse(lab, "waits")

    rewrite(stack.policy_file, quick_policy())
    assert placed(lab, "waits") == ["warm"]
    assert stack.extender.metric("loadgate_policy_last_reload_successful") == 1
