"""Scores that are worked out between the scheduler's two calls must be those that it would have got."""

import random

import pytest

from tests.support.pure import node
from tests.support.scheduler import Scheduler


def three_nodes():
    return Scheduler([node("a", 0.2), node("b", 0.3), node("c", 0.6)])


def best(scores):
    return max(scores, key=scores.get)


@pytest.mark.parametrize("seed", range(3))
def test_a_burst_gets_the_same_scores_as_when_each_is_worked_out_on_request(seed):
    chance = random.Random(seed)
    nodes = [node(f"n{n}", chance.uniform(0.1, 0.8)) for n in range(30)]
    prepared, plain = Scheduler(nodes), Scheduler(nodes)
    for n in range(40):
        name, cpu = f"pod-{n}", chance.choice(["100m", "1", "3"])
        passed = prepared.filter(name, chance.sample(prepared.names, 20), cpu=cpu)
        assert prepared.prioritize(name, passed, cpu=cpu) == plain.prioritize(name, passed, cpu=cpu)


@pytest.mark.parametrize(("later", "winner"), [(0.04, "a"), (0.06, "b"), (-1, "b")])
def test_they_are_good_for_a_moment(later, winner):
    scheduler = three_nodes()
    scheduler.filter()
    scheduler.set_node(node("a", 0.65))
    scheduler.now += later
    assert best(scheduler.prioritize()) == winner


def test_they_are_not_given_for_other_nodes():
    scheduler = three_nodes()
    scheduler.filter()
    assert set(scheduler.prioritize(names=["b", "c"])) == {"b", "c"}


def test_they_are_not_given_to_another_pod():
    scheduler = Scheduler([node("little", 0.1, cores=4), node("large", 0.25, cores=64)])
    scheduler.filter("small", cpu="10m")
    assert best(scheduler.prioritize("big", cpu="3")) == "large"


def test_they_are_dropped_when_another_pod_comes_between():
    scheduler = three_nodes()
    scheduler.filter("small", cpu="10m")
    scheduler.prioritize("big", cpu="6")
    assert best(scheduler.prioritize("small", cpu="10m")) == "b"
