"""A cluster of which each try sees only a sample. These count tries, and leave seconds to the bench."""

import time
from collections import Counter

import pytest

from loadgate_lab import manifests
from loadgate_lab.bench.waiting import IN_THE_POOL, SHORT_MAX_WAIT, HotCluster, only_on, tolerating
from loadgate_lab.processes import wait_for
from loadgate_lab.programs import kubernetes_version
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.shortcuts import BIG_CLUSTER
from tests.support.live import place, placed, readings, start_scheduling

NODES, PODS = 600, 20


def nominations(cluster):
    return cluster.extender.metric("loadgate_recalls_total", kind="nomination")


def pod_versions(lab):
    listed = lab.cluster.json("GET", "/api/v1/namespaces/default/pods")["items"]
    return {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in listed}


def closed_by_a_rival(lab, node):
    """Return volumes that close the node by a rule which loadgate cannot evaluate: only one pod may write to a disk."""
    volumes = [{"name": "disk", "iscsi": {"targetPortal": "192.0.2.1", "iqn": f"iqn.2001-04.lab.example:{node}"}}]
    lab.create([manifests.pod("rival", volumes=volumes, nodeName=node)])
    return volumes


def test_in_a_burst_preferences_and_failure_domains_hold_and_pods_take_one_call(lab):
    def node(index):
        zone, fast = index % 3, index % 10 == 0
        labels = {ZONE_LABEL: f"zone-{zone}", "disk": "fast" if fast else "slow"}
        load = 0.3 + 0.01 * zone + 0.02 * fast if index % 7 else 0.6
        return manifests.node(f"n{index}", labels=labels, annotations=readings(cpu=load, memory=0.3))

    lab.create(map(node, range(BIG_CLUSTER)))
    extender, nodes = start_scheduling(lab, "default"), lab.nodes()
    wish = {"weight": 1, "preference": {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["fast"]}]}}
    fast = place(lab, "db", 12, affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}})
    assert {nodes[name].labels["disk"] for name in fast} == {"fast"}
    assert all(nodes[name].annotations["cpu"].startswith("0.3") for name in fast)
    rule = {"maxSkew": 1, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": "ScheduleAnyway"}
    rule["labelSelector"] = {"matchLabels": {"app": "web"}}
    spread = place(lab, "web", 12, metadata={"labels": {"app": "web"}}, topologySpreadConstraints=[rule])
    assert list(Counter(nodes[name].zone for name in spread).values()) == [4, 4, 4]
    replicas = place(lab, "api", 90, metadata=manifests.replica_of("api"))
    assert all(nodes[name].annotations["cpu"].startswith("0.3") for name in replicas)
    assert max(Counter(nodes[name].zone for name in replicas).values()) <= 90 // 3 + 90 // 8
    assert extender.metric("loadgate_extender_requests_total", verb="prioritize") < 90


def test_pods_that_nothing_can_help_are_seldom_tried(lab):
    cluster = HotCluster(lab, NODES)
    cluster.reserve("spare", cool=True)
    cluster.add_pods("always-refused", PODS, **IN_THE_POOL)
    cluster.start_loadgate()
    cluster.wait_until_refused("always-refused")
    versions = pod_versions(lab)
    with cluster.readings_being_written():
        wait_for("the back-off to reach its longest", lambda: cluster.tries() >= 5 * PODS, every=0.5)
        before, began = cluster.tries(), time.monotonic()
        cluster.add_pods("new", 1, **only_on("spare"))
        cluster.wait_until_placed("new")
        wait_for("two more tries each", lambda: cluster.tries() >= before + 1 + 2 * PODS, every=0.5)
        assert cluster.tries() - before - 1 <= PODS * (1 + (time.monotonic() - began) // 10)
    assert not nominations(cluster)
    if kubernetes_version() >= "1.32":  # Older schedulers keep their own count of the nodes outside the pool.
        assert versions.items() <= pod_versions(lab).items()


@pytest.mark.core
def test_forty_pods_reach_the_one_node_that_cools_in_one_try_each(lab):
    cluster = HotCluster(lab, NODES)
    late = cluster.reserve("late", cool=False)
    cluster.add_pods("waiting-for-one-node", 40, **tolerating("late"))
    cluster.start_loadgate()
    cluster.wait_until_refused("waiting-for-one-node")
    before = cluster.tries()
    cluster.cool(late)
    assert set(cluster.wait_until_placed("waiting-for-one-node", 60)) == {late}
    # The new reading itself may retry a pod before it is nominated.
    assert cluster.tries() - before <= 3 * 40 and nominations(cluster)


@pytest.mark.core
def test_overdue_pods_get_the_cool_node_or_else_a_hot_one(lab):
    cluster = HotCluster(lab, NODES)
    spare = cluster.reserve("spare", cool=True)
    cluster.start_loadgate()
    cluster.add_pods(SHORT_MAX_WAIT, PODS, **tolerating("spare"))
    assert set(cluster.wait_until_placed(SHORT_MAX_WAIT, 60)) == {spare}

    lab.delete_pods()
    shy, before = closed_by_a_rival(lab, spare), nominations(cluster)
    cluster.add_pods(SHORT_MAX_WAIT, PODS, volumes=shy, **tolerating("spare"))
    # They may all be nominated before the first nomination has failed, but none is nominated again.
    assert spare not in cluster.wait_until_placed(SHORT_MAX_WAIT, 60) and nominations(cluster) - before <= PODS


@pytest.mark.core
def test_no_pod_is_nominated_to_the_room_that_a_preemption_makes(lab):
    lab.cluster.request(
        "POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "high"}, "value": 1000}
    )
    cluster = HotCluster(lab, NODES)
    spare, late = cluster.reserve("spare", cool=True), cluster.reserve("late", cool=False)
    # With no kubelet to confirm its end, the victim stays until we delete it.
    lab.create([manifests.pod("victim", cpu="10", nodeName=spare, terminationGracePeriodSeconds=600)])
    lab.cluster.request("PATCH", "/api/v1/namespaces/default/pods/victim/status", manifests.running(since=1))
    cluster.start_loadgate()
    lab.create([manifests.pod("preemptor", cpu="15", priorityClassName="high", **only_on("spare"))])
    wait_for("the preemption", lambda: lab.pods()["preemptor"].nominated == spare)
    either = {"tolerations": tolerating("spare")["tolerations"] + tolerating("late")["tolerations"]}
    cluster.add_pods("rival", 1, cpu="2", priorityClassName="high", **either)
    cluster.wait_until_refused("rival")
    # Before Kubernetes 1.32, the refusal itself causes no second try.
    lab.cluster.request("PATCH", "/api/v1/namespaces/default/pods/rival-0", {"metadata": {"labels": {"try": "again"}}})
    wait_for("a second try", lambda: cluster.tries() >= 2, 60)
    assert not nominations(cluster)
    cluster.cool(late)
    assert cluster.wait_until_placed("rival", 60) == [late] and lab.pods()["preemptor"].nominated == spare
    lab.cluster.request("DELETE", "/api/v1/namespaces/default/pods/victim", {"gracePeriodSeconds": 0})
    assert placed(lab, "preemptor") == [spare]


def test_a_nomination_that_the_scheduler_leaves_standing_is_withdrawn(lab):
    never = {"metadata": {"name": "polite"}, "value": 0, "preemptionPolicy": "Never"}
    lab.cluster.request("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", never)
    cluster = HotCluster(lab, NODES)
    shy = closed_by_a_rival(lab, cluster.reserve("spare", cool=True))
    cluster.start_loadgate()
    cluster.add_pods("polite", 1, priorityClassName="polite", volumes=shy, **tolerating("spare"))
    wait_for("the withdrawal", lambda: cluster.extender.metric("loadgate_recalls_total", kind="withdrawal"))
    assert nominations(cluster) == 1 and not lab.pods()["polite-0"].nominated
