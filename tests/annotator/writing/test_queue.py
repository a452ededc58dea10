"""The order and the pace of Node writes, on virtual time."""

import math

import pytest

from loadgate_annotator.writing.queue import RETRY_AFTER, NodeWrite, WriteKind
from loadgate_policies.annotations.rounds import write_gap
from loadgate_policies.policy.loading import load_policy

DEFAULT = load_policy("default").policy
START = 100.0


def write(node, can_wait=False):
    return NodeWrite(node, lambda _: None, can_wait)


def drain(kind, now=START):
    """Take every write as soon as it is due, and return the seconds after the start at which each node was taken."""
    taken = {}
    while len(kind):
        if isinstance(found := kind.take(now), NodeWrite):
            taken[found.node] = now - START
        else:
            now = found
    return taken


@pytest.mark.parametrize(("count", "can_wait", "lasts"), [(5000, True, 24), (5000, False, 0), (10, True, 0.16)])
def test_writes_that_can_wait_are_spread_over_the_start_of_the_period_and_urgent_ones_are_not(count, can_wait, lasts):
    kind = WriteKind("annotating")
    kind.replace((write(str(n), can_wait) for n in range(count)), write_gap(DEFAULT, count))
    assert max(drain(kind).values()) == pytest.approx(lasts, abs=0.05)


def test_a_new_plan_replaces_the_old_one_and_keeps_its_order():
    kind = WriteKind("annotating")
    kind.replace(map(write, "abc"))
    kind.replace(map(write, "dca"))
    assert list(drain(kind)) == list("dca")


def test_a_node_that_is_being_patched_is_passed_over():
    kind = WriteKind("annotating")
    kind.replace(map(write, "ab"))
    assert kind.take(START, busy={"a"}).node == "b"
    assert kind.take(START, busy={"a"}) == math.inf
    assert kind.take(START).node == "a"


def test_nodes_that_rejected_a_patch_go_last_and_take_turns():
    kind = WriteKind("annotating")
    kind.note_failure(write("b"), START - 1, retry=False)
    kind.note_failure(write("a"), START, retry=False)
    kind.replace(map(write, "abcd"))
    assert list(drain(kind).items()) == [("c", 0), ("d", 0), ("b", RETRY_AFTER - 1), ("a", RETRY_AFTER)]


@pytest.mark.parametrize(("broken", "retried_at"), [(True, 0), (False, RETRY_AFTER)])
def test_only_an_unbroken_run_of_failures_pauses_writes_and_only_second_tries(broken, retried_at):
    kind = WriteKind("annotating")
    kind.note_failure(write("failed"), START - 60, retry=False)
    for n in range(19):
        if broken and n == 10:
            kind.note_success(write("fine"))
        kind.note_failure(write(str(n)), START, retry=False)
    kind.replace(map(write, ["failed", "new"]))
    assert drain(kind) == {"new": 0, "failed": retried_at}
