from dataclasses import replace

import numpy as np
import pytest

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.model.pods import Workload
from loadgate_policies.placement.scores import SiblingCounts
from loadgate_policies.policy.loading import load_policy
from tests.support.pure import NOW, amounts, node, pod, rank

DEFAULT = load_policy("default").policy
NEW = pod("new", cpu=0.01, of="web")


def with_siblings(nodes, *taken, rules=DEFAULT):
    replicas = [pod(f"web-{n}", cpu=0.01, node=name, started=NOW - 9999, of="web") for n, name in enumerate(taken)]
    return LoadView.of(rules, nodes, replicas, NOW, amounts(web=(0.01, 0))), replicas


@pytest.mark.parametrize("preset", ["default", "risk"])
@pytest.mark.parametrize(("load", "best"), [(0.37, "b"), (0.38, "a")])
def test_a_replica_keeps_away_from_its_sibling_unless_the_other_node_is_clearly_busier(preset, load, best):
    view, _ = with_siblings([node("a", 0.3, 0.1), node("b", load, 0.1)], "a", rules=load_policy(preset).policy)
    assert rank(view, NEW).best == best
    assert rank(view, replace(NEW, siblings="another revision")).best == "a"


def test_pack_does_not_mind_siblings():
    view, _ = with_siblings([node("a", 0.21, 0.1), node("b", 0.2, 0.1)], "a", rules=load_policy("pack").policy)
    assert rank(view, NEW).scores == {"a": 10, "b": 9}


def test_siblings_count_from_their_provisional_place_until_they_leave():
    view, (old,) = with_siblings([node("a", 0.3, 0.1), node("b", 0.31, 0.1), node("c", 0.32, 0.1)], "a")
    view.hold(pod("held", of="web"), "b", NOW)
    assert rank(view, NEW).best == "c"
    assert rank(view, NEW, now=NOW + 31).best == "b"
    view.drop_pod(old, NOW + 31)
    assert rank(view, NEW, now=NOW + 31).best == "a"


def test_another_zone_is_preferred_among_nodes_of_similar_load():
    def best(load):
        loads = {"a1": 0.3, "a2": 0.3, "b1": load}
        nodes = [node(name, cpu, 0.1, labels={ZONE_LABEL: name[0]}) for name, cpu in loads.items()]
        return rank(with_siblings(nodes, "a1")[0], NEW).best

    assert (best(0.335), best(0.34)) == ("b1", "a2")


def test_a_node_that_default_spreading_would_lift_over_the_best_is_held_back():
    # Among three nodes a sibling costs 100 of the scheduler's points, which is between two and three steps.
    view, _ = with_siblings([node("best", 0.1, 0.1), node("near", 0.19, 0.1), node("far", 0.7, 0.1)], "best")
    assert rank(view, NEW).scores == {"best": 10, "near": 6, "far": 0}


def test_with_no_readings_spreading_is_left_to_the_scheduler():
    assert rank(with_siblings([node("a"), node("b")], "a")[0], NEW).scores == {"a": 10, "b": 10}


def during_a_rollout(other_load, *, sizes, kind="Deployment"):
    """Node a reads 50%, of which each replica of the old revision is 10 points."""
    workload = Workload("default", kind, "web")
    old = [pod(f"old-{n}", cpu=1, node="a", started=NOW - 9999, workload=workload, siblings="old") for n in range(2)]
    learned = {"cpu": dict.fromkeys([workload] * sizes, 1), "memory": {}}
    view = LoadView.of(DEFAULT, [node("a", 0.5, 0.1), node("b", other_load, 0.1)], old, NOW, learned)
    return rank(view, pod(cpu=1, workload=workload, siblings="new")).best


def test_replicas_that_a_rollout_is_replacing_count_half():
    assert [during_a_rollout(load, sizes=True) for load in (0.39, 0.41)] == ["b", "a"]


def test_but_in_full_if_their_size_is_a_guess_or_they_may_be_a_canarys_baseline():
    assert during_a_rollout(0.49, sizes=False) == during_a_rollout(0.49, sizes=True, kind="Rollout") == "b"


def test_a_node_that_could_not_hold_old_and_new_together_is_still_avoided():
    old = [pod("old", node="small", started=NOW - 9999, of="web", siblings="old")]
    view = LoadView.of(
        DEFAULT, [node("small", 0.7, 0.1, cores=4), node("big", 0.65, 0.1, cores=16)], old, NOW, amounts(web=2.8)
    )
    assert rank(view, pod(of="web")).best == "big"


def test_the_schedulers_default_spreading_over_hosts_and_zones():
    # Crowding is count × ln(domains + 2) + skew - 1 for each of host and zone, which rounds to 9, 7 and 6.
    crowding = SiblingCounts(on_node=np.array([1.0, 0, 0]), in_zone=np.array([1.0, 1, 0]), zones=2)
    assert crowding.stock_points().tolist() == [132, 176, 200]
