from loadgate_policies.load.view import LoadView
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.placement.entry import Placement
from tests.support.pure import NOW, decide, node, pod, policy


def zoned(**loads):
    """The first letter of a name is its zone."""
    return [node(name, cpu, labels={ZONE_LABEL: name[0]}) for name, cpu in loads.items()]


NODES = zoned(a1=0.1, a2=0.11, a3=0.12, b1=0.5, b2=0.6)


def offered(nodes, arriving=None, now=NOW, **scoring):
    return decide(LoadView.of(policy(scoring=scoring), nodes, (), NOW), arriving, now=now).offered


def test_the_best_of_each_zone_are_taken_in_turn():
    assert offered(NODES, shortlist=3) == ("a1", "b1", "a2")


def test_every_node_is_offered_when_there_are_few_or_nothing_is_known_or_the_pod_is_exempt():
    everything = ("a1", "a2", "a3", "b1", "b2")
    assert offered(NODES, shortlist=5) == offered(NODES, now=NOW + 301, shortlist=3) == everything
    assert offered(NODES, pod(ignored=True), shortlist=3) == everything


def test_an_unknown_node_stands_in_the_middle():
    assert offered(zoned(a1=0.6, a2=None, a3=0.5, a4=0.1, a5=0.2), shortlist=3) == ("a4", "a5", "a2")


def test_pack_counts_the_arriving_pod():
    nodes = zoned(a1=0.05, a2=0.35)
    assert offered(nodes, pod(cpu=0.1), strategy="pack", shortlist=1) == ("a2",)
    assert offered(nodes, pod(cpu=2), strategy="pack", shortlist=1) == ("a1",)


def test_zones_follow_nodes_that_move_and_go():
    view = LoadView.of(policy(scoring={"shortlist": 2}), NODES, (), NOW)
    placement = Placement(view)
    view.drop_node("b1")
    assert placement.decide(pod(), list(view.loads), NOW).offered == ("a1", "b2")
    view.set_node(node("b2", 0.6, labels={ZONE_LABEL: "a"}), NOW)
    assert placement.decide(pod(), list(view.loads), NOW).offered == ("a1", "a2")
