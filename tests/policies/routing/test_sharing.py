"""Our scheduler gives way to the default one. Nodes have ten cores."""

from dataclasses import replace

import pytest

from loadgate_policies.cycle import Cycle
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import Constraints
from loadgate_policies.placement.preemption import Victims
from loadgate_policies.placement.refusals import GIVING_WAY, NOMINATION
from loadgate_policies.routing.sharing import HEAD_START
from loadgate_reports.explain_pod import conclude_from_status
from tests.support.pure import NOW, node, pod, policy

LATER = NOW + 100
OURS = pod("ours", 6, scheduler="loadgate")
WAITING = pod("theirs", 6, pending_message="Insufficient cpu")
FILLER = pod("filler", 9, node="a", priority=-1)


class Cluster:
    def __init__(self, *pending, bound=(), mode="enforce"):
        self.view = LoadView.of(policy(mode=mode), [node("a", 0.1), node("big", 0.1, cores=100)], bound, NOW)
        self.cycle = Cycle(self.view)
        self.sharing = self.cycle.sharing
        for each in pending:
            self.sharing.set_pending(each, NOW)

    def offered(self, now, names=("a",), arriving=OURS):
        return list(self.cycle.filter(arriving, names, now).offered)

    def is_recalled(self, now):
        self.view.advance(now)
        recall = self.cycle.recalls.plan(OURS.uid, now)
        return bool(recall and recall.retry)


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_their_waiting_pods_take_new_room_first_for_a_few_seconds(mode):
    cluster = Cluster(WAITING, bound=[FILLER], mode=mode)
    cluster.view.drop_pod(FILLER, LATER)
    assert cluster.offered(LATER, ["a", "big"]) == ["big"] and cluster.offered(LATER) == []
    assert not cluster.cycle.preempt(OURS, {"big": Victims([])}, LATER)
    assert not cluster.is_recalled(LATER + HEAD_START - 0.1)
    assert cluster.is_recalled(LATER + HEAD_START) and cluster.offered(LATER + HEAD_START) == ["a"]


@pytest.mark.parametrize("arriving", [OURS, replace(OURS, priority=2_000_000_000)], ids=["plain", "exempt"])
def test_a_pod_gives_way_for_only_a_few_seconds_however_many_of_their_pods_come(arriving):
    cluster, outcomes = Cluster(), []
    for second in range(40):
        cluster.sharing.set_pending(pod(f"new-{second}", 6), LATER + second)
        outcomes.append((cluster.is_recalled(LATER + second), cluster.offered(LATER + second, arriving=arriving)))
    assert [second for second, (_, offered) in enumerate(outcomes) if not offered] == [0, 1, 2, 3, 30, 31, 32, 33]
    assert [second for second, (recalled, _) in enumerate(outcomes) if recalled] == [4, 34]


def test_a_pod_that_gave_way_is_recalled_as_soon_as_their_pod_has_gone_elsewhere():
    cluster, theirs = Cluster(), pod("new", 6)
    cluster.sharing.set_pending(theirs, LATER)
    assert cluster.offered(LATER) == []
    cluster.sharing.drop_pending(theirs, LATER + 0.1)
    assert (cluster.is_recalled(LATER + 1), cluster.is_recalled(LATER + 1.2)) == (False, True)


def test_a_pod_that_lost_the_room_is_recalled_once_so_that_it_can_preempt():
    cluster = Cluster(WAITING, bound=[FILLER])
    cluster.view.drop_pod(FILLER, LATER)
    assert cluster.offered(LATER) == []
    cluster.view.set_pod(replace(WAITING, node="a"), LATER + 1)
    cluster.sharing.drop_pending(WAITING, LATER + 1)
    assert [cluster.is_recalled(LATER + second) for second in (3, 4, 40)] == [True, False, False]


def test_room_that_is_nominated_to_their_pod_does_not_keep_ours_from_evicting_elsewhere():
    cluster = Cluster(replace(WAITING, nominated="a"), bound=[replace(FILLER, node="big", scheduler="loadgate")])
    assert cluster.cycle.filter(OURS, ["a"], LATER).reasons == {"a": NOMINATION.message(None)}
    assert not cluster.is_recalled(LATER)
    assert list(cluster.cycle.preempt(OURS, {"big": Victims(["filler"])}, LATER)) == ["big"]


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
@pytest.mark.parametrize(
    ("preemptor", "victim", "may_evict"),
    [
        ({}, {"of": "spare"}, False),
        ({}, {}, True),
        ({}, {"of": "spare", "scheduler": "loadgate"}, True),
        ({"of": "web"}, {"of": "spare"}, True),
        ({"scheduler": "default-scheduler"}, {"of": "spare", "scheduler": "loadgate"}, True),
    ],
)
def test_only_a_pod_that_can_be_handed_back_evicts_one_that_they_would_put_back(mode, preemptor, victim, may_evict):
    cluster = Cluster(bound=[pod("victim", 9, node="a", priority=-1, **victim)], mode=mode)
    arriving = pod("urgent", 6, **{"scheduler": "loadgate"} | preemptor)
    assert list(cluster.cycle.preempt(arriving, {"a": Victims(["victim"])}, LATER)) == ["a"] * may_evict


def test_a_victim_that_the_view_has_yet_to_learn_of_may_be_one_that_they_would_put_back():
    assert not Cluster().cycle.preempt(OURS, {"a": Victims(["just bound"])}, LATER)


def test_the_nodes_of_a_preemption_are_known_until_a_watch_has_had_time_to_show_its_nomination():
    cluster = Cluster(bound=[FILLER])
    cluster.cycle.preempt(OURS, {"a": Victims(["filler"])}, LATER)
    assert cluster.cycle.preemptions.nodes() == {"a"}
    cluster.view.advance(LATER + 6)
    assert not cluster.cycle.preemptions.nodes()


def test_a_pod_that_keeps_losing_its_room_and_is_not_handed_back_stops_evicting_for_ten_minutes():
    cluster = Cluster(bound=[pod("victim", 9, node="a", priority=-1, of="spare")])
    arriving = pod("urgent", 6, of="web", scheduler="loadgate", nominated="a")
    victims = {"a": Victims(["victim"])}
    evicts_at = [minute for minute in range(14) if cluster.cycle.preempt(arriving, victims, NOW + 60 * minute)]
    assert evicts_at == [0, 1, 2, 12, 13]


@pytest.mark.parametrize("refusal", [GIVING_WAY, NOMINATION])
def test_the_reason_is_read_back_from_the_pod_as_ours(refusal):
    refused = replace(OURS, pending_message=f"0/2 nodes are available: 1 Insufficient cpu, 1 {refusal.message(None)}.")
    assert conclude_from_status(refused).startswith("The pod waits because loadgate keeps it out")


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
