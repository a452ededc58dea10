import math

import pytest

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Requested
from loadgate_policies.model.quantities import Resources
from loadgate_policies.placement.fit import (
    requested_by_node,
    room_by_requests,
    room_under_thresholds,
    split_replicas,
)
from tests.support.pure import GI, NOW, node, pod, policy


def test_requests_add_up_by_node_without_unbound_and_finished_pods():
    pods = [pod(cpu=1, memory=GI, node="a"), pod(cpu=2, memory=3 * GI, node="a"), pod(cpu=4, node="b", finished=True)]
    assert requested_by_node([*pods, pod(cpu=8)]) == {"a": Requested(cpu=3, memory=4 * GI, pods=2)}


@pytest.mark.parametrize(
    ("requested", "replica", "room"),
    [
        (Requested(), pod(cpu=3), 3),
        (Requested(cpu=4), pod(cpu=3), 2),
        (Requested(cpu=9.7), pod(cpu=0.1), 3),
        (Requested(memory=50 * GI), pod(cpu=1, memory=20 * GI), 2),
        (Requested(pods=105), pod(), 5),
        (Requested(cpu=12), pod(cpu=1), 0),
    ],
)
def test_room_by_requests(requested, replica, room):
    assert room_by_requests(node("a"), requested, replica) == room


@pytest.mark.parametrize(
    ("subject", "in_flight", "room"),
    [
        (node("idle", 0, 0), 0, 7),
        (node("busy", 0.4, 0), 0, 3),
        (node("pods in flight", 0.4, 0), 2, 1),
        (node("memory binds", 0.1, 0.74), 0, 2),
        (node("hot", 0.9, 0), 0, 0),
        (node("unknown"), 0, math.inf),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_room_under_thresholds_starts_from_the_load_that_is_there(subject, in_flight, room):
    pods = [pod("new", cpu=in_flight, node=subject.name, bound=NOW)] if in_flight else []
    load = LoadView.of(policy(), [subject], pods, NOW).loads[subject.name]
    assert room_under_thresholds(policy(), load, Resources(1, 5 * GI)) == room


@pytest.mark.parametrize(
    ("replicas", "split"), [(10, [7, 3, 0]), (1, [1, 0, 0]), (2, [1, 1, 0]), (30, [20, 10, 0]), (99, [20, 10, 0])]
)
def test_replicas_split_in_proportion_to_room(replicas, split):
    assert list(split_replicas(replicas, {"a": 20, "b": 10, "c": 0}).values()) == split
