"""Waiting pods on a cluster of which each try sees only a sample. These count tries, and leave seconds to the bench."""

import time

import pytest

from loadgate_lab import manifests
from loadgate_lab.bench.hot_cluster import IMPATIENT, HotCluster, only_on, tolerating
from loadgate_lab.host.processes import wait_for
from tests.support.live import placed

NODES, PODS = 600, 20


def nominations(cluster):
    return cluster.extender.metric("loadgate_recalls_total", kind="nomination")


def wait_for_nudges(lab, count):
    seen = set()

    def enough():
        seen.update(filter(None, (node.annotations.get("waiting-pods") for node in lab.nodes().values())))
        return len(seen) >= count

    wait_for(f"{count} nudges", enough, 60 * count, every=2)


def test_pods_that_nothing_can_help_are_seldom_tried(lab):
    cluster = HotCluster(lab, NODES)
    cluster.reserve("spare", cool=True)
    cluster.add_pods("hopeless", PODS)
    cluster.start_loadgate()
    cluster.wait_until_refused("hopeless")
    with cluster.readings_being_written():
        wait_for("the back-off to reach its longest", lambda: cluster.tries() >= 5 * PODS, every=0.5)
        before, began = cluster.tries(), time.monotonic()
        cluster.add_pods("new", 1, **only_on("spare"))
        cluster.wait_until_placed("new")
        wait_for("two more tries each", lambda: cluster.tries() >= before + 1 + 2 * PODS, every=0.5)
        assert cluster.tries() - before - 1 <= PODS * (1 + (time.monotonic() - began) // 10)
    wait_for_nudges(lab, 1)
    before = cluster.tries()
    wait_for_nudges(lab, 2)
    # Both nudges may fall inside the count. A sample with the reserved node changes a pod's status, and so retries it.
    assert cluster.tries() - before <= 3 * PODS and not nominations(cluster)


@pytest.mark.core
def test_forty_pods_reach_the_one_node_that_cools_in_one_try_each(lab):
    cluster = HotCluster(lab, NODES)
    late = cluster.reserve("late", cool=False)
    cluster.add_pods("hopeful", 40, **tolerating("late"))
    cluster.start_loadgate()
    cluster.wait_until_refused("hopeful")
    before = cluster.tries()
    cluster.cool(late)
    assert set(cluster.wait_until_placed("hopeful", 60)) == {late}
    # The new reading itself may retry a pod before it is nominated.
    assert cluster.tries() - before <= 3 * 40 and nominations(cluster)


@pytest.mark.core
def test_overdue_pods_get_the_cool_node_or_else_a_hot_one(lab):
    cluster = HotCluster(lab, NODES)
    spare = cluster.reserve("spare", cool=True)
    cluster.start_loadgate()
    cluster.add_pods(IMPATIENT, PODS, **tolerating("spare"))
    assert set(cluster.wait_until_placed(IMPATIENT, 60)) == {spare}

    # The cool node now looks as good as before, but a rule that we cannot evaluate closes it.
    term = {"labelSelector": {"matchLabels": {"rival": "yes"}}, "topologyKey": "kubernetes.io/hostname"}
    shy = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    lab.delete_pods()
    lab.create([manifests.pod("rival", metadata={"labels": {"rival": "yes"}}, nodeName=spare)])
    before = nominations(cluster)
    cluster.add_pods(IMPATIENT, PODS, affinity=shy, **tolerating("spare"))
    assert spare not in cluster.wait_until_placed(IMPATIENT, 60) and nominations(cluster) - before <= 3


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
    wait_for("a second try", lambda: cluster.tries() >= 2, 60)
    assert not nominations(cluster)
    cluster.cool(late)
    assert cluster.wait_until_placed("rival", 60) == [late] and lab.pods()["preemptor"].nominated == spare
    lab.cluster.request("DELETE", "/api/v1/namespaces/default/pods/victim", {"gracePeriodSeconds": 0})
    assert placed(lab, "preemptor") == [spare]
