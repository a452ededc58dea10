"""Our scheduler gives way to the default one. Nodes have ten cores."""

from dataclasses import replace

import pytest

from loadgate_policies.cycle import Cycle, GivingWay
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import Constraints, Toleration
from loadgate_policies.model.keys import RESERVATION_KEY
from loadgate_policies.placement.preemption import Victims
from loadgate_policies.reservations import RESERVATION, is_abandoned
from loadgate_policies.sharing import HEAD_START, Sharing
from tests.support.pure import NOW, node, pod, policy

LATER = NOW + 100
OURS = pod("ours", 6, scheduler="loadgate")
TOLERANT = replace(OURS, constraints=Constraints(tolerations=(Toleration(RESERVATION_KEY, "Exists"),)))
WAITING = pod("theirs", 6, pending_message="Insufficient cpu")
FILLER = pod("filler", 9, node="a", priority=-1)
RESERVED = node("a", 0.1, taints=(RESERVATION | {"value": str(int(LATER))},))


class Cluster:
    def __init__(self, *pending, bound=(), mode="enforce"):
        self.view = LoadView.of(policy(mode=mode), [node("a", 0.1), node("big", 0.1, cores=100)], bound, NOW)
        self.sharing = Sharing(self.view)
        self.answers = GivingWay(Cycle(self.view), self.sharing)
        for each in pending:
            self.sharing.set_pending(each, NOW)

    def offered(self, now, names=("a",), arriving=OURS):
        return list(self.answers.filter(arriving, names, now).offered)

    def may_evict(self, now, arriving=OURS):
        return list(self.answers.preempt(arriving, {"a": Victims(["filler"])}, now))


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_their_waiting_pods_take_new_room_first_for_a_few_seconds(mode):
    cluster = Cluster(WAITING, bound=[FILLER], mode=mode)
    cluster.view.drop_pod(FILLER, LATER)
    assert cluster.offered(LATER, ["a", "big"]) == ["big"] and cluster.offered(LATER) == []
    assert cluster.may_evict(LATER) == [] and cluster.sharing.retries_due(LATER + HEAD_START - 0.1) == []
    assert cluster.sharing.retries_due(LATER + HEAD_START) == [OURS] and cluster.offered(LATER + HEAD_START) == ["a"]


def test_room_that_they_have_long_passed_up_or_cannot_use_is_ours():
    assert Cluster(WAITING).offered(LATER) == ["a"]
    assert Cluster(replace(WAITING, constraints=Constraints(node_selector={"no": "node"}))).offered(NOW) == ["a"]
    assert Cluster(WAITING).offered(NOW, arriving=pod("also theirs", 6)) == ["a"]


def test_room_that_the_view_has_yet_to_learn_of_counts_as_new():
    cluster = Cluster(WAITING, bound=[FILLER])
    assert cluster.offered(LATER, ["a", "just joined"]) == []


def test_a_burst_of_their_new_pods_closes_no_node_that_has_room():
    assert Cluster(*(pod(f"new-{n}", 0.1) for n in range(60))).offered(NOW) == ["a"]
    assert Cluster(pod("new", 6)).offered(NOW) == []


@pytest.mark.parametrize(("priority", "offered"), [(0, []), (1, ["a"])])
def test_their_nomination_is_honoured_by_a_pod_of_no_higher_priority(priority, offered):
    assert Cluster(replace(WAITING, nominated="a")).offered(LATER, arriving=replace(OURS, priority=priority)) == offered


def test_their_pod_is_evicted_only_once_its_node_is_reserved():
    cluster = Cluster(bound=[FILLER])
    assert cluster.may_evict(LATER) == [] and cluster.sharing.reservations_due(LATER) == []
    cluster.view.set_node(RESERVED, LATER)
    assert [each.node for each in cluster.sharing.reservations_due(LATER)] == ["a"]
    assert cluster.may_evict(LATER + 1, TOLERANT) == ["a"]
    cluster.view.set_pod(replace(TOLERANT, node="a"), LATER + 2)
    assert (cluster.sharing.reservations, cluster.sharing.finished) == ({}, {"a"})


def test_a_reservation_that_cannot_be_made_or_is_not_needed_holds_no_preemption_up():
    cluster = Cluster(bound=[FILLER])
    assert (cluster.may_evict(LATER), cluster.may_evict(LATER + 3)) == ([], ["a"])
    assert Cluster(bound=[replace(FILLER, scheduler="loadgate")]).may_evict(LATER) == ["a"]


@pytest.mark.parametrize(("nominated", "seconds"), [([], 15), ([replace(TOLERANT, nominated="a")], 600)])
def test_a_reservation_ends_by_itself(nominated, seconds):
    assert [is_abandoned(RESERVED, nominated, LATER + age) for age in (seconds - 1, seconds)] == [False, True]
