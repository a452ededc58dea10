from dataclasses import replace

import pytest

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.policy.loading import load_policy
from tests.support.pure import NOW, amounts, decide, node, pod

DEFAULT = load_policy("default").policy
NEW = pod("new", cpu=0.01, of="web")


def with_siblings(nodes, *taken, rules=DEFAULT):
    replicas = [pod(f"web-{n}", cpu=0.01, node=name, started=NOW - 9999, of="web") for n, name in enumerate(taken)]
    return LoadView.of(rules, nodes, replicas, NOW, amounts(web=(0.01, 0))), replicas


@pytest.mark.parametrize("preset", ["default", "risk"])
@pytest.mark.parametrize(("load", "best"), [(0.34, "b"), (0.36, "a")])
def test_a_replica_keeps_away_from_its_sibling_unless_the_other_node_is_clearly_busier(preset, load, best):
    view, _ = with_siblings([node("a", 0.3, 0.1), node("b", load, 0.1)], "a", rules=load_policy(preset).policy)
    assert decide(view, NEW).best == best
    assert decide(view, replace(NEW, siblings="another revision")).best == "a"


def test_pack_does_not_mind_siblings():
    view, _ = with_siblings([node("a", 0.21, 0.1), node("b", 0.2, 0.1)], "a", rules=load_policy("pack").policy)
    assert decide(view, NEW).scores == {"a": 10, "b": 9}


def test_siblings_count_from_their_provisional_place_until_they_leave():
    view, (old,) = with_siblings([node("a", 0.3, 0.1), node("b", 0.31, 0.1), node("c", 0.32, 0.1)], "a")
    view.hold(pod("held", of="web"), "b", NOW)
    assert decide(view, NEW).best == "c"
    assert decide(view, NEW, now=NOW + 31).best == "b"
    view.drop_pod(old, NOW + 31)
    assert decide(view, NEW, now=NOW + 31).best == "a"


def test_another_zone_is_preferred_among_nodes_of_similar_load():
    def best(load):
        loads = {"a1": 0.3, "a2": 0.3, "b1": load}
        nodes = [node(name, cpu, 0.1, labels={ZONE_LABEL: name[0]}) for name, cpu in loads.items()]
        return decide(with_siblings(nodes, "a1")[0], NEW).best

    assert (best(0.32), best(0.33)) == ("b1", "a2")


def test_a_node_that_default_spreading_would_lift_over_the_best_is_held_back():
    # Among three nodes a sibling costs 100 of the scheduler's points, which is between two and three steps.
    view, _ = with_siblings([node("best", 0.1, 0.1), node("near", 0.17, 0.1), node("far", 0.7, 0.1)], "best")
    assert decide(view, NEW).scores == {"best": 10, "near": 6, "far": 0}


def test_with_no_readings_spreading_is_left_to_the_scheduler():
    assert decide(with_siblings([node("a"), node("b")], "a")[0], NEW).scores == {"a": 10, "b": 10}
