"""The mover, with the real controllers, scheduler, extender and Eviction API."""

import signal

import pytest

from loadgate_cluster.api.config_maps import ConfigMapStore
from loadgate_cluster.api.pauses import end_pause, start_pause
from loadgate_cluster.api.statuses import MoverStatus, StatusStore
from loadgate_lab import manifests
from loadgate_lab.processes import wait_for
from loadgate_policies.model.moves import MoveLog
from loadgate_scheduler.configuration import scheduler_configuration
from tests.support.live import account, events_about, loadgate, namespace_with, report, rewrite, words
from tests.support.moving import deploy, hosts, learn, reading, relief_policy, replicas, start_replacement


@pytest.fixture
def loads(lab):
    lab.start_controllers("deployment,replicaset,statefulset,disruption,garbagecollector")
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
        return status and text in f"{status.halted} {status.stuck} {status.cooling}"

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
    start_replacement(lab, name)
    wait_for("the move", lambda: hosts(lab, name) == ["cool", "other"])
    assert wait_for("its Event", lambda: events_about(lab, name, "PodMoved")) == events_about(lab, "hot", "PodMoved")
    assert mover.metric("loadgate_moves_total", result="evicted") == 1 and not standby.metric("loadgate_moves_total")
    mover.process.stop()
    wait_for("the standby to lead", lambda: standby.metric("loadgate_mover_leader"))
    wait_until_it_says(lab, "its readings have yet to show")
    assert sum(pod.node == "hot" for pod in lab.pods().values()) == 1
    found = report("moves", "--policy", file, lab=lab)
    assert [(move["state"], move["to"]) for move in found["recent"]] == [("ready", "cool"), ("shadow", "cool")]
    assert ([each["node"] for each in found["cooling"]], found["stuck"]) == (["hot"], [])
    totals = {"evicted": 1, "helped": 0, "failed": 0, "undone": 0, "shadow": 1}
    assert report("report", "--policy", file, lab=lab)["moves"] == totals
    assert report("status", "--policy", file, lab=lab)["relief"]["underWay"] == 0


def test_a_stateful_sets_pod_is_evicted_first_but_not_during_a_pause_or_with_a_damaged_record(lab, loads):
    loads["hot"] = 0.5
    learn(lab, deploy(lab, "db", "hot", "other", kind="StatefulSet"))
    # None of these has a scheduling message, and none is a reason to halt.
    lab.create([manifests.pod("leaving", schedulerName="loadgate", metadata={"finalizers": ["lab.example/hold"]})])
    lab.cluster.request("DELETE", "/api/v1/namespaces/default/pods/leaving")
    start_pause(lab.cluster, "default", None, 600)
    damaged, record = {"status.json": '{"moves": [{"state": 7}]}'}, ConfigMapStore(lab.cluster, "default", "status")
    *_, mover = start(lab, relief_policy())
    wait_until_it_says(lab, "paused")
    loads["hot"] = 0.8
    record.write("loadgate-moves", damaged)
    end_pause(lab.cluster, "default", None)
    wait_until_it_says(lab, "loadgate-moves is damaged")
    assert record.read("loadgate-moves").data == damaged and "record of moves is damaged" in mover.process.log()
    assert hosts(lab, "db") == ["hot", "other"]
    record.write("loadgate-moves", {"status.json": ""})
    wait_for("the move", lambda: hosts(lab, "db") == ["cool", "other"], 90)
    lab.cluster.request("PATCH", "/api/v1/namespaces/default/pods/leaving", {"metadata": {"finalizers": None}})


def test_whatever_else_touches_the_workload_the_released_pod_is_given_back_or_goes_with_it(lab, loads):
    def patch(path, body):
        return lambda: lab.cluster.request("PATCH", path, body)

    def crash():
        new = start_replacement(lab, "crash")
        lab.cluster.request("PATCH", f"/api/v1/namespaces/default/pods/{new.name}/status", manifests.crash_looping(1))

    deployments = "/apis/apps/v1/namespaces/default/deployments"
    interruptions = {
        "crash": (crash, "crashed"),
        "rollout": (patch(f"{deployments}/rollout", manifests.restart()), "began to roll out"),
        "drain": (patch("/api/v1/nodes/cool", {"spec": {"unschedulable": True}}), "cool changed: it is cordoned"),
        "scaling": (patch(f"{deployments}/scaling", {"spec": {"replicas": 0}}), "replacement was deleted"),
        "deletion": (lambda: lab.cluster.request("DELETE", f"{deployments}/deletion"), "was deleted"),
        "pause": (lambda: start_pause(lab.cluster, "default", None, 600), "paused"),
    }
    workloads = {name: deploy(lab, name, "hot") for name in interruptions}
    policy = relief_policy()
    for metric in policy["metrics"].values():
        metric["period"] = "5s"  # for so long a replacement has to stay ready
    start(lab, policy)
    for name, (interrupt, note) in interruptions.items():
        learn(lab, workloads[name])
        (old,) = replicas(lab, name)
        wait_for(f"the replacement of {name}", lambda name=name: hosts(lab, name) == ["cool", "hot"])
        wait_for("the record", lambda: moves(lab)[-1].state == "placed")
        interrupt()
        wait_for(f"the end of {name}", lambda: not moves(lab)[-1].is_under_way)
        assert note in moves(lab)[-1].note
        wait_for("no released pod", lambda: not any(pod.release for pod in lab.pods().values()))
        if name in ("scaling", "deletion"):
            wait_for("every pod to go", lambda name=name: not replicas(lab, name))
        else:
            assert (kept := lab.pods()[old.name]).ready and (kept.labels, kept.siblings) == (old.labels, old.siblings)
        learn(lab)
        patch("/api/v1/nodes/cool", {"spec": {"unschedulable": None}})()
        lab.cluster.request_if_present("DELETE", f"{deployments}/{name}")
        wait_for("its pods to go", lambda name=name: not replicas(lab, name))


@pytest.mark.repeats
@pytest.mark.parametrize("rescuer", ["annotator", "next mover", "extender", "cleanup"])
def test_when_the_mover_dies_no_released_pod_is_left_behind(lab, loads, rescuer):
    learn(lab, deploy(lab, "web", "hot"))
    file, extender, _, mover = start(lab, relief_policy())
    wait_for("the replacement", lambda: hosts(lab, "web") == ["cool", "hot"])
    mover.process.stop(signal.SIGKILL)
    if rescuer == "annotator":
        lab.start_service("annotator", "--policy", file, "--prometheus-url", "http://127.0.0.1:9")
    elif rescuer == "next mover":
        mover.process.start()
        start_replacement(lab, "web")
    elif rescuer == "extender":
        extender.process.stop(signal.SIGTERM)
    else:
        loadgate("cleanup", lab=lab)
    wait_for("one pod", lambda: hosts(lab, "web") == ["cool" if rescuer == "next mover" else "hot"])
    assert all(pod.siblings and not pod.release for pod in replicas(lab, "web"))


def moves(lab):
    return (StatusStore(lab.cluster, "default", MoveLog).read(None) or MoveLog()).moves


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
        "recreate": "allows no surge",
        "selected": "the Service blue selects it",
        "rolling": "rolling out or scaling",
        "unrouted": "would not place its replacement",
    }
    workloads = {}
    for name in (*reasons, "fine"):
        spec = {"schedulerName": "default-scheduler"} if name == "unrouted" else {}
        spec |= {"kind": "StatefulSet"} if name == "tightened" else {}
        workloads[name] = deploy(lab, name, "hot", "other", namespace=namespace_with(lab, name), **spec)
    patch("/api/v1/namespaces/protected", {"metadata": {"labels": {"loadgate.io/relief": "disabled"}}})
    patch(
        "/api/v1/namespaces/tightened", {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    changed = {"paused": True, "template": {"metadata": {"annotations": {"new": "revision"}}}}
    patch("/apis/apps/v1/namespaces/rolling/deployments/rolling", {"spec": changed})
    for namespace, name, count in (("budget", "a", "100%"), ("fine", "a", 2), ("budgets", "a", 1), ("budgets", "b", 1)):
        budget(namespace, name, minAvailable=count)
    strategy = {"type": "Recreate", "rollingUpdate": None}
    patch("/apis/apps/v1/namespaces/recreate/deployments/recreate", {"spec": {"strategy": strategy}})
    service = {"selector": dict(replicas(lab, "selected")[0].labels), "ports": [{"port": 80}]}
    lab.cluster.request("POST", "/api/v1/namespaces/selected/services", {"metadata": {"name": "blue"}, "spec": service})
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
    assert all(text in screen for text in ("from hot cpu 80% 61%", "has no relief")), screen
    assert len(lab.pods()) == 18
