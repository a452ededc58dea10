from dataclasses import replace

import pytest

from loadgate_policies.upkeep.nudges import plan_nudge
from tests.support.pure import NOW, node, pod, policy, unplaced

RULES = policy(maxWait="1m")
HOT = [node(name, 0.9, labels={"host": name}) for name in "abcdefghijkl"]


def waiting(on=None, refused=NOW, **fields):
    return unplaced(pod(**fields), refused=refused, node_selector={"host": on} if on else {})


def marked(subject):
    return replace(subject, annotations={**subject.annotations, "waiting-pods": "1"})


def nudge(nodes, refused, *, rules=RULES, idle=20, turn=0, failing=()):
    return plan_nudge(rules, nodes, refused, idle=idle, turn=turn, now=NOW, failing=failing)


@pytest.mark.parametrize(
    ("nodes", "refused", "rules", "every"),
    [
        (HOT, waiting(created=NOW - 999), RULES, 20),
        ([*HOT, node("cool", 0.1)], waiting(), RULES, 2),
        ([*HOT, node("expired", 0.9, at=NOW - 301)], waiting(), RULES, 2),
        (HOT, waiting(refused=NOW - 61), RULES, 2),
        (HOT, waiting(ignored=True), RULES, 2),
        (HOT, waiting(), policy(mode="shadow"), 2),
    ],
    ids=["no hope", "cool node", "expired reading", "overdue", "exempt", "shadow"],
)
def test_waiting_pods_are_retried_and_sooner_when_one_could_pass(nodes, refused, rules, every):
    assert nudge(nodes, [refused], rules=rules, idle=every - 0.1) is None
    assert nudge(nodes, [refused], rules=rules, idle=every) == (["a"], [])


def test_each_pod_gets_a_node_that_suits_it_and_pods_share_one():
    assert nudge(HOT, [waiting("f"), waiting(), waiting("c"), waiting("f"), waiting("nowhere")]).mark == ["f", "c"]


def test_eight_nodes_at_most_and_every_pod_gets_its_turn():
    pinned = [waiting(each.name) for each in HOT]
    assert nudge(HOT, pinned).mark == list("abcdefgh")
    assert nudge(HOT, pinned, turn=18).mark == list("ghijklab")
    assert nudge(HOT, [waiting()], turn=14).mark == ["c"]


def test_a_marked_node_is_used_again_and_the_others_are_unmarked():
    assert nudge([HOT[0], marked(HOT[1]), marked(HOT[2])], [waiting()]) == (["b"], ["c"])


def test_marks_go_at_once_when_nobody_waits():
    assert nudge([HOT[0], marked(HOT[1])], [], idle=0) == ([], ["b"])


def test_a_node_that_refused_a_nudge_is_used_only_for_want_of_another():
    nodes = [marked(HOT[0]), HOT[1]]
    assert nudge(nodes, [waiting()], failing={"a"}) == (["b"], ["a"])
    assert nudge(nodes, [waiting("a")], failing={"a"}) == (["a"], [])


def test_another_releases_mark_is_left_alone():
    assert nudge([marked(HOT[0])], [], rules=policy(name="trial")) == ([], [])
