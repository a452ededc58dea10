"""The mover, with the real controllers, scheduler, extender and Eviction API."""

import signal

import pytest

from loadgate_cluster.api.pauses import end_pause, start_pause
from loadgate_cluster.api.statuses import MoverStatus, StatusStore
from loadgate_lab.processes import wait_for
from loadgate_scheduler.configuration import scheduler_configuration
from tests.support.live import account, events_about, loadgate, namespace_with, report, rewrite, words
from tests.support.moving import deploy, hosts, learn, reading, relief_policy, replicas


@pytest.fixture
def loads(lab):
    lab.start_controllers("deployment,replicaset,statefulset,disruption")
    with reading(lab, hot=0.8, cool=0.2, other=0.6) as found:
        yield found


def start(lab, policy, *flags):
    file = lab.write("policy.yaml", policy)
    extender = lab.start_service("extender", "--policy", file, "--scheduler-name=loadgate")
    configuration = scheduler_configuration(extender.url, scheduler_name="loadgate")
    scheduler = lab.start_scheduler(configuration, lease="loadgate-scheduler")
    return file, extender, scheduler, lab.start_service("mover", "--policy", file, *flags)


def wait_until_it_says(lab, text):
    def said():
        status = StatusStore(lab.cluster, "default", MoverStatus).read(None)
        return status and text in f"{status.halted} {status.stuck}"

    wait_for(f"the mover to say {text!r}", said)


@pytest.mark.core
def test_shadow_mode_shows_a_move_and_enforcing_makes_it_once_whoever_leads(lab, loads):
    learn(lab, deploy(lab, "web", "hot", "other"), deploy(lab, "api", "hot", "other"))
    file, _, _, mover = start(lab, relief_policy(mode="shadow"), "--leader-elect")
    standby = lab.start_service("mover", "--policy", file, "--leader-elect")
    (shown,) = wait_for("the Event", lambda: events_about(lab, "hot", "PodWouldBeMoved"))
    name = "web" if "default/web-" in shown else "api"
    assert "from 80% to 61% on hot, and from 20% to 39% on cool" in shown and hosts(lab, name) == ["hot", "other"]
    assert "in shadow mode" in wait_for(
        "why", lambda: report("explain", "node/hot", "--policy", file, lab=lab)["relief"]
    )

    rewrite(file, relief_policy())
    wait_for("the move", lambda: hosts(lab, name) == ["cool", "other"])
    assert wait_for("its Event", lambda: events_about(lab, name, "PodMoved")) == events_about(lab, "hot", "PodMoved")
    assert mover.metric("loadgate_moves_total", result="evicted") == 1 and not standby.metric("loadgate_moves_total")
    mover.process.stop()
    wait_for("the standby to lead", lambda: standby.metric("loadgate_nodes_unrelieved") == 1)
    wait_until_it_says(lab, "its moves are under way")
    assert sum(pod.node == "hot" for pod in lab.pods().values()) == 1
    found = report("moves", "--policy", file, lab=lab)
    assert [(move["state"], move["to"]) for move in found["recent"]] == [("placed", "cool"), ("shadow", "cool")]
    assert report("report", "--policy", file, lab=lab)["moves"] == {"evicted": 1, "helped": 0, "failed": 0, "shadow": 1}
    assert report("status", "--policy", file, lab=lab)["relief"]["underWay"] == 1


def test_nothing_moves_while_paused_or_just_after_the_extender_or_the_scheduler_has_died(lab, loads):
    loads["hot"] = 0.5
    learn(lab, deploy(lab, "db", "hot", "other", kind="StatefulSet"))
    _, extender, scheduler, _ = start(lab, relief_policy())
    start_pause(lab.cluster, "default", None, 600)
    wait_until_it_says(lab, "paused")
    loads["hot"], uids = 0.8, {pod.uid for pod in replicas(lab, "db")}
    for process, reason in ((extender.process, "the extender"), (scheduler.process, "the scheduler")):
        process.stop(signal.SIGKILL)
        end_pause(lab.cluster, "default", None)
        wait_until_it_says(lab, reason)
        start_pause(lab.cluster, "default", None, 600)
        wait_until_it_says(lab, "paused")
        assert {pod.uid for pod in replicas(lab, "db")} == uids
        process.start()
    end_pause(lab.cluster, "default", None)
    wait_for("the move", lambda: hosts(lab, "db") == ["cool", "other"], 90)


def test_moves_says_what_the_api_server_holds_against_each_pod(lab, loads):
    def patch(path, body):
        lab.cluster.request("PATCH", path, body)

    def budget(namespace, name, **spec):
        body = {"metadata": {"name": name}, "spec": {"selector": {}, **spec}}
        lab.cluster.request("POST", f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets", body)

    reasons = {
        "protected": "its namespace is labelled",
        "budget": "its disruption budget",
        "budgets": "more than one PodDisruptionBudget",
        "tightened": "its replacement would be refused",
        "rolling": "rolling out or scaling",
        "unrouted": "would not place its replacement",
    }
    workloads = {}
    for name in (*reasons, "fine"):
        spec = {"schedulerName": "default-scheduler"} if name == "unrouted" else {}
        workloads[name] = deploy(lab, name, "hot", "other", namespace=namespace_with(lab, name), **spec)
    patch("/api/v1/namespaces/protected", {"metadata": {"labels": {"loadgate.io/relief": "disabled"}}})
    patch(
        "/api/v1/namespaces/tightened", {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    changed = {"paused": True, "template": {"metadata": {"annotations": {"new": "revision"}}}}
    patch("/apis/apps/v1/namespaces/rolling/deployments/rolling", {"spec": changed})
    for namespace, name, count in (("budget", "a", 2), ("budgets", "a", 1), ("budgets", "b", 1)):
        budget(namespace, name, minAvailable=count)
    flags = "--policy", lab.write("policy.yaml", relief_policy())
    for name, reason in reasons.items():
        learn(lab, workloads[name])
        found = report("moves", *flags, lab=lab)
        assert not found["moves"] and reason in found["stuck"][0]["reason"], name
    learn(lab, *workloads.values())
    (move,) = report("moves", "--policy", "default", lab=lab)["moves"]
    assert (move["workload"], move["from"], move["to"]) == ("fine/Deployment/fine", "hot", "cool")
    learn(lab, workloads["fine"])
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]
    reader = lab.kubeconfig_for({"token": account(lab, "reader", rules)})
    screen = words(loadgate("moves", "--policy", "default", "--kubeconfig", reader).stdout)
    assert all(text in screen for text in ("from hot cpu 80% 61%", "were not checked", "has no relief")), screen
    assert len(lab.pods()) == 14
