from dataclasses import replace

import pytest

from loadgate_policies.annotations.rounds import plan_round
from loadgate_policies.model.readings import Reading
from loadgate_policies.policy.loading import load_policy
from tests.support.pure import NOW, node

DEFAULT = load_policy("default").policy


def planned(nodes, cpu, *, now=NOW, **options):
    """`cpu` is what was just measured, by node."""
    measured = {"cpu": {uid: Reading(value, now) for uid, value in cpu.items()}}
    options = {"awaited": (), "written": ()} | options
    return [write.node for write in plan_round(DEFAULT, nodes, measured, now=now, **options)]


NODES = [
    node("a-changed", 0.3, at=NOW - 60),
    node("b-due", 0.5, at=NOW - 240),
    node("c-first"),
    node("d-crossing", 0.9, at=NOW - 60),
    node("e-steady", 0.5, at=NOW - 60),
]
HALF = {each.name: 0.5 for each in NODES}


def test_urgent_writes_go_first():
    assert planned(NODES, HALF) == ["d-crossing", "c-first", "b-due", "a-changed"]


def test_among_equals_the_longest_unwritten_goes_first():
    nodes = [node(name, 0.3, at=NOW - age) for name, age in {"a": 60, "b": 120, "c": 90}.items()]
    assert planned(nodes, dict.fromkeys("abc", 0.5)) == ["b", "c", "a"]
    garbled = replace(node("z"), annotations={"cpu": "garbage"})
    assert planned([node("y", 0.3, at=NOW - 999), garbled], {"y": 0.5, "z": 0.5}) == ["z", "y"]


def test_a_mere_change_earns_no_second_write_in_a_round():
    assert planned(NODES, HALF, written=set(HALF)) == ["d-crossing", "c-first", "b-due"]


def test_a_steady_node_is_written_too_while_pods_wait_for_it():
    assert "e-steady" in planned(NODES, HALF, awaited={"e-steady"})
    assert "e-steady" not in planned(NODES, HALF, awaited={"a-changed"})


def test_a_node_that_was_created_again_under_its_name_inherits_nothing():
    assert planned([replace(node("a"), uid="new")], {"a": 0.9}) == []


def rounds_of_steady_load(size):
    """The number of writes in each period of an hour."""
    nodes, counts = {f"n{n}": node(f"n{n}") for n in range(size)}, []
    for now in range(int(NOW), int(NOW) + 3600, 60):
        names = planned(nodes.values(), dict.fromkeys(nodes, 0.4), now=now)
        nodes |= {name: node(name, 0.4, at=now) for name in names}
        counts.append(len(names))
    return counts


def test_a_wave_of_refreshes_is_levelled_for_few_extra_writes():
    counts = rounds_of_steady_load(1200)
    assert max(counts[1:]) == 600 and max(counts[-8:]) < 330
    assert 15 <= sum(counts) / 1200 < 16


def test_a_small_cluster_is_never_refreshed_early():
    assert rounds_of_steady_load(20) == [20, 0, 0, 0] * 15


@pytest.mark.parametrize(("due_next", "written", "early"), [(250, 0, 0), (252, 0, 126), (300, 100, 100), (300, 400, 0)])
def test_early_refreshes_make_the_next_round_no_bigger_than_this_one(due_next, written, early):
    nodes = [node(f"n{n}", 0.4, at=NOW - 180) for n in range(due_next)]
    done = {f"done-{n}" for n in range(written)}
    assert len(planned(nodes, {each.name: 0.4 for each in nodes}, written=done)) == early
