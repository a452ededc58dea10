import random
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.placement.decision import Placement
from tests.support.pure import GI, NOW, decide, node, pod, policy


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
    assert placement.decide(pod(), list(view.loads)).offered == ("a1", "b2")
    view.set_node(node("b2", 0.6, labels={ZONE_LABEL: "a"}), NOW)
    assert placement.decide(pod(), list(view.loads)).offered == ("a1", "a2")


def test_a_node_of_unknown_cpu_is_not_taken_for_idle():
    nodes = [node("unknown", None, 0.1), node("cool", 0.2, 0.2), node("warm", 0.5, 0.2), node("warmer", 0.6, 0.2)]
    assert offered(nodes, pod(cpu=1), shortlist=1) == ("cool",)


@settings(max_examples=60)
@given(st.integers(), st.sampled_from([10, 100, 101, 250]), st.sampled_from(["spread", "pack", "risk"]))
def test_no_shortcut_changes_the_winner(seed, count, strategy):
    """The winner must be the same without a shortlist, and when it is compared with one other node at a time."""
    chance = random.Random(seed)
    nodes = [
        node(
            f"n{n}",
            chance.uniform(0, 0.7),
            chance.uniform(0, 0.8),
            cores=chance.choice([2, 4, 16, 64]),
            labels={ZONE_LABEL: str(n % 3)},
        )
        for n in range(count)
    ]
    gaps = [node("no cpu", None, 0.05), node("no memory", 0.3), node("nothing")]
    arriving = pod(cpu=chance.uniform(0.1, 4), memory=chance.uniform(0.1, 20) * GI, of="web")
    siblings = [pod(f"web-{n}", node=chance.choice(nodes).name, of="web", stuck=True) for n in range(3)]

    def placement(**scoring):
        return Placement(LoadView.of(policy(scoring={"strategy": strategy, **scoring}), nodes + gaps, siblings, NOW))

    plain, known = placement(), [each.name for each in nodes]
    everything = known + [each.name for each in gaps]
    shortlisted = placement(shortlist=chance.randint(1, 9)).decide(arriving, everything)
    assert plain.rank(arriving, everything).best in shortlisted.offered
    ranking = plain.rank(arriving, known)
    assert ranking.scores.get(ranking.best, 0) == max(ranking.scores.values(), default=0)
    alone = replace(arriving, siblings="")
    best = plain.rank(alone, known).best
    for other in chance.sample(known, min(count, 10)):
        assert plain.rank(alone, [best, other]).best == best
