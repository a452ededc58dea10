"""No pod is forgotten. Prometheus is down throughout, so only loadgate causes a retry."""

import pytest

from loadgate_lab import manifests
from loadgate_lab.processes import free_port, wait_for
from loadgate_scheduler.configuration import scheduler_configuration
from tests.support.faults import frozen
from tests.support.live import account, annotate, on, placed, readings, refuse, rewrite, start_scheduling
from tests.support.pure import declaring, policy_values

PROMISE = 1 + 30  # a period, and 30 s


def start(lab, **overrides):
    start_scheduling(lab, start_annotator(lab, **overrides))


def start_annotator(lab, **overrides):
    values = policy_values(**overrides)
    for metric in values["metrics"].values():
        metric["period"] = "1s"
    policy = lab.write("policy.yaml", values)
    lab.start_service("annotator", "--policy", policy, "--prometheus-url", f"http://127.0.0.1:{free_port()}")
    return policy


def wait_for_the_schedulers_own_tries(lab, extender, *, pods):
    """From Kubernetes 1.32 the first refusal retries a pod once. After that, only a recall causes a prompt try."""
    tries = pods * (2 if int(lab.cluster.json("GET", "/version")["minor"]) >= 32 else 1)
    wait_for("those tries", lambda: extender.metric("loadgate_extender_requests_total", verb="filter") >= tries)


def test_when_max_wait_runs_out(lab):
    lab.create(manifests.node(name, annotations=readings(cpu=cpu)) for name, cpu in {"a": 0.95, "b": 0.8}.items())
    start(lab, maxWait="5s")
    refuse(lab, "patient")
    assert placed(lab, "patient", timeout=5 + PROMISE) == ["b"]


@pytest.mark.core
def test_pods_that_can_use_only_their_own_nodes(lab):
    lab.create(manifests.node(name, annotations=readings(cpu=0.9)) for name in "abcdef")
    start(lab, maxWait="5s")
    for name in "cf":
        refuse(lab, name, **on(name))
    assert placed(lab, "c", "f", timeout=5 + PROMISE) == ["c", "f"]


def test_when_the_policy_changes_or_a_pod_in_flight_goes(lab):
    lab.create(
        [manifests.node("a", annotations=readings(cpu=0.6)), manifests.pod("big", **declaring("4"), nodeName="a")]
    )
    extender = start_scheduling(lab, policy := start_annotator(lab))
    refuse(lab, "first")
    lab.cluster.request("PATCH", "/api/v1/namespaces/default/pods/big/status", manifests.running(since=1))
    assert placed(lab, "first", timeout=PROMISE) == ["a"]
    annotate(lab, "a", readings(cpu=0.9))
    wait_for("the extender to see the reading", lambda: extender.metric("loadgate_nodes_refused"))
    refuse(lab, "second")
    rewrite(policy, policy.read_text().replace("70%", "95%"))
    assert placed(lab, "second", timeout=PROMISE) == ["a"]


@pytest.mark.core
def test_on_1000_nodes_of_which_three_are_cool(lab):
    cool = {"n0500", "n0501", "n0502"}
    names = [f"n{n:04}" for n in range(1000)]
    lab.create(manifests.node(name, annotations=readings(cpu=0.1 if name in cool else 0.9)) for name in names)
    start(lab)
    pods = [f"web-{n}" for n in range(12)]
    lab.create(map(manifests.pod, pods))
    assert set(placed(lab, *pods, timeout=PROMISE)) <= cool


@pytest.mark.core
def test_a_starting_extender_adopts_the_pods_that_wait(lab):
    lab.create([manifests.node(name, annotations=readings(cpu=0.9)) for name in ("a", "b")])
    policy = lab.write("policy.yaml", policy_values())
    extender = start_scheduling(lab, policy)
    refuse(lab, "patient", **on("a"))
    refuse(lab, "other", **on("b"))
    wait_for_the_schedulers_own_tries(lab, extender, pods=2)  # Without an extender, a try would bind the pod.
    extender.process.stop()
    # Nothing happens in the cluster from here on, so the scheduler itself would wait for five minutes.
    pools = [{"name": "busy", "nodeSelector": on("a")["nodeSelector"], "thresholds": {"cpu": "95%"}}]
    rewrite(policy, policy_values(pools=pools))
    extender.process.start()
    assert placed(lab, "patient", timeout=60) == ["a"] and not lab.pods()["other"].node


def test_an_extender_that_may_not_change_pods_says_so_and_leaves_them_to_the_scheduler(lab):
    lab.create([manifests.node("a", annotations=readings(cpu=0.9))])
    token = account(lab, "reader", [{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list", "watch"]}])
    policy = lab.write("policy.yaml", policy_values())
    extender = lab.start_service("extender", "--policy", policy, kubeconfig=lab.kubeconfig_for({"token": token}))
    lab.start_scheduler(scheduler_configuration(extender.url), flags=lab.backoff_flags())
    refuse(lab, "patient")
    wait_for_the_schedulers_own_tries(lab, extender, pods=1)
    rewrite(policy, policy.read_text().replace("70%", "95%"))
    wait_for("the warning", lambda: "cannot recall a waiting pod" in extender.process.log())
    assert not lab.pods()["patient"].node
    annotate(lab, "a", readings(cpu=0.91))
    assert placed(lab, "patient") == ["a"]


def test_a_pod_that_refuses_our_patch_holds_up_no_other(lab):
    lab.create([manifests.node("a", annotations=readings(cpu=0.9))])
    policy = lab.write("policy.yaml", policy_values())
    extender = start_scheduling(lab, policy)
    refuse(lab, "first", metadata={"labels": {"frozen": "yes"}})
    refuse(lab, "second")
    wait_for_the_schedulers_own_tries(lab, extender, pods=2)
    with frozen(lab, "pods/status", "/api/v1/namespaces/default/pods/first/status"):
        rewrite(policy, policy.read_text().replace("70%", "95%"))
        assert placed(lab, "second") == ["a"]
    wait_for("the recall", lambda: extender.metric("loadgate_recalls_total", kind="retry"))
    assert "cannot recall a waiting pod" in extender.process.log()
