"""No wait for load may endanger the pod, or another."""

import time
from collections import Counter

import pytest

from loadgate_lab import manifests
from loadgate_lab.processes import free_port, wait_for
from loadgate_policies.model.readings import format_time
from tests.support.live import place, placed, readings, refuse, report, start_scheduling
from tests.support.pure import policy_values

ON_TEST_NODES = {"nodeSelector": {"pool": "test"}}


def start(lab, loads, **overrides):
    """With one more node for the pods that keep arriving. Prometheus is down, so that these readings stand."""
    lab.create([manifests.node("spare")])
    pool = {"labels": {"pool": "test"}, "cpu": 4}
    lab.create(manifests.node(name, annotations=readings(cpu=load), **pool) for name, load in loads.items())
    policy = lab.write("policy.yaml", policy_values(**overrides))
    lab.start_service("annotator", "--policy", policy, "--prometheus-url", f"http://127.0.0.1:{free_port()}")
    start_scheduling(lab, policy)
    return policy


def test_time_behind_a_scheduling_gate_is_no_wait_for_load(lab, arrivals):
    policy = start(lab, {"hot": 0.9}, maxWait="8s")
    arrivals()
    lab.create([manifests.pod("queued", schedulingGates=[{"name": "example.com/queue"}], **ON_TEST_NODES)])
    assert "a scheduling gate holds it" in report("explain", "queued", "--policy", policy, lab=lab)["conclusion"]
    wait_for("the pod to be older than maxWait", lambda: time.time() - lab.pods()["queued"].created > 9)
    released = time.time()
    lab.cluster.request("PATCH", "/api/v1/namespaces/default/pods/queued", {"spec": {"schedulingGates": None}})
    wait_for("the refusal", lambda: "loadgate:" in lab.pods()["queued"].pending_message)
    said = report("explain", "queued", "--policy", policy, lab=lab)["maxWaitAt"]
    assert said is None or said >= format_time(released + 8)
    assert placed(lab, "queued") == ["hot"] and time.time() - released > 8


def test_200_pods_that_are_overdue_at_once_spread_out(lab, arrivals):
    metrics = {"cpu": {"query": "q", "threshold": 0.7, "maxAge": "10m"}}
    start(lab, {f"n{n}": 0.75 + n / 100 for n in range(20)}, metrics=metrics, maxWait="5s")
    arrivals()
    names = [f"web-{n}" for n in range(200)]
    lab.create(manifests.pod(name, cpu="1m", **ON_TEST_NODES) for name in names)
    assert max(Counter(placed(lab, *names, timeout=90)).values()) <= 30


@pytest.mark.core
def test_our_refusal_evicts_nobody_and_needed_preemption_still_works(lab, arrivals):
    for name, value in (("high", 1000), ("higher", 2000)):
        body = {"metadata": {"name": name}, "value": value}
        lab.cluster.request("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", body)
    lab.create([manifests.pod("small", cpu="3", nodeName="cool")])
    lab.cluster.request("PATCH", "/api/v1/namespaces/default/pods/small/status", manifests.running(since=1))
    start(lab, {"hot": 0.9, "cool": 0.1})
    arrivals()
    refuse(lab, "urgent", cpu="2", priorityClassName="high", **ON_TEST_NODES)
    place(lab, "retry", 3)
    assert "small" in lab.pods() and not lab.pods()["urgent"].node

    lab.create([manifests.pod("filler", cpu="3", nodeName="hot", priorityClassName="higher")])
    lab.create([manifests.pod("needy", cpu="1500m", priorityClassName="high", **ON_TEST_NODES)])
    assert placed(lab, "needy") == ["cool"] and "small" not in lab.pods()
