"""What heats a node, how a workload fares, and whose requests are wrong."""

import time

import pytest

from loadgate_cluster.api.sizes import shard_names, write_shard
from loadgate_lab import manifests
from loadgate_policies.model.workloads import lone_workload
from loadgate_policies.sizes.table import Learned
from tests.support.live import loadgate, on, readings, refuse, report, start_scheduling, words
from tests.support.pure import GI, deployment

DEFAULT = ("--policy", "default")
WEB = {"app": "web"}


@pytest.fixture
def shop(lab):
    """web requests 4 cores and uses 1, on two nodes. miner requests next to nothing and uses 6. One pod is new."""
    lab.create(
        manifests.node(name, annotations=readings(cpu=cpu, memory=0.1)) for name, cpu in {"a": 0.9, "b": 0.1}.items()
    )
    pods = [
        manifests.pod(f"web-{n}", cpu="4", memory="8Gi", nodeName=n, metadata=manifests.replica_of("web")) for n in "ab"
    ]
    lab.create([*pods, manifests.pod("miner", nodeName="a"), manifests.pod("new", cpu="2", nodeName="a")])
    for name in ("web-a", "web-b", "miner"):
        lab.cluster.request("PATCH", f"/api/v1/namespaces/default/pods/{name}/status", manifests.running(since=1))
    table = {deployment("web"): Learned({"cpu": 1, "memory": GI}, time.time())}
    table[lone_workload("default", "miner")] = Learned({"cpu": 6}, time.time())
    write_shard(lab.cluster, "default", shard_names(None)[0], table)


def test_what_heats_a_node(lab, shop):
    found = report("explain", "node/a", *DEFAULT, lab=lab)
    assert [(p["pod"], p["size"]["cpu"]["amount"], p["size"]["cpu"]["kind"], p["inFlight"]) for p in found["pods"]] == [
        ("default/miner", 6, "learned", False),
        ("default/new", 2, "guessed", True),
        ("default/web-a", 1, "learned", False),
    ]
    assert found["unaccounted"]["cpu"] == pytest.approx(14.4 - 7) and found["node"]["podsInFlight"] == 1
    screen = loadgate("explain", "no/a", *DEFAULT, lab=lab).stdout
    assert "a is over the threshold of cpu. No pod's size accounts for 46% of its cpu" in words(screen)
    assert max(map(len, screen.splitlines())) <= 80
    assert 'no node "z"' in loadgate("explain", "node/z", *DEFAULT, lab=lab, code=1).stderr
    assert 'did you mean "deployment"' in loadgate("explain", "deploymnt/web", *DEFAULT, lab=lab, code=2).stderr


def test_a_workload_and_why_its_pods_wait(lab, shop):
    start_scheduling(lab, policy := lab.write("policy.yaml", {"preset": "default", "waits": "all"}))
    for name in ("web-c", "web-d"):
        refuse(lab, name, metadata=manifests.replica_of("web"), **on("a"))
    lab.create([manifests.pod("webhook", metadata=manifests.replica_of("webhook"), nodeName="b")])
    # The Deployment's selector matches its own pods, and those of other workloads too.
    for name in lab.pods():
        lab.cluster.request("PATCH", f"/api/v1/namespaces/default/pods/{name}", {"metadata": {"labels": WEB}})
    path = "/apis/apps/v1/namespaces/default/deployments"
    lab.cluster.request("POST", path, manifests.deployment("web", 5, manifests.pod("web")))
    lab.cluster.request("POST", path, manifests.deployment("idle", 0, manifests.pod("idle", cpu="3")))
    found = report("explain", "deploy/web", "--policy", policy, lab=lab)
    assert (found["size"]["cpu"]["kind"], found["wanted"], found["placed"]) == ("learned", 5, 2)
    assert {(node["name"], node["replicas"], node["verdict"]) for node in found["nodes"]} == {
        ("a", 1, "hot"),
        ("b", 1, "ok"),
    }
    (waiting,) = found["waiting"]
    assert sorted(waiting["pods"]) == ["web-c", "web-d"] and "waits for load" in waiting["conclusion"]
    assert "2 like web-" in words(loadgate("explain", "rs/web-abc12", *DEFAULT, lab=lab).stdout)
    assert "Size: 3 CPU (guessed)" in loadgate("explain", "deployment.apps/idle", *DEFAULT, lab=lab).stdout
    assert 'no statefulset "web"' in loadgate("explain", "sts/web", *DEFAULT, lab=lab, code=1).stderr


def test_use_against_requests(lab, shop):
    found = report("top", "workloads", *DEFAULT, lab=lab)
    web, miner, new = found["workloads"]
    assert web["cpu"] == {"requested": 8, "used": 2, "kind": "learned", "freeable": 6, "short": 0} and web["pods"] == 2
    assert (miner["cpu"]["short"], new["cpu"]["used"]) == (5.9, None)
    assert found["freeable"] == {"cpu": 6, "memory": 14 * GI}
    screen = loadgate("top", "workloads", *DEFAULT, lab=lab).stdout
    assert "6 cores and 14 GiB are requested and not used" in words(screen) and max(map(len, screen.splitlines())) <= 80
    assert not report("top", "workloads", "-n", "kube-system", *DEFAULT, lab=lab)["workloads"]


def test_a_pod_whose_scheduler_has_no_lease_and_says_nothing(lab, shop):
    lab.create([manifests.pod("orphan", schedulerName="loadgate")])
    assert "loadgate, is not running" in report("explain", "orphan", *DEFAULT, lab=lab)["conclusion"]


def test_status_without_the_chart_does_not_look_healthy_when_the_scheduler_is_dead(lab, shop):
    assert "whether the scheduler runs" in report("status", *DEFAULT, lab=lab)["unchecked"][0]
    spec = {"holderIdentity": "gone", "leaseDurationSeconds": 15, "renewTime": "2020-01-01T00:00:00.000000Z"}
    lease = {"metadata": {"name": "loadgate-scheduler"}, "spec": spec}
    lab.cluster.request("POST", "/apis/coordination.k8s.io/v1/namespaces/default/leases", lease)
    found = report("status", *DEFAULT, lab=lab, code=1)
    assert (found["faults"][0]["problem"], found["learnedSizes"]) == ("The scheduler loadgate is not running.", 2)
