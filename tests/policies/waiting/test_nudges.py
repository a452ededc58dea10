from dataclasses import replace

from loadgate_policies.waiting.nudges import plan_nudge
from tests.support.pure import node, pod, policy, waiting_pod

RULES = policy()
HOT = [node(name, 0.9, labels={"host": name}) for name in "abcdefghijkl"]


def waiting(on=None):
    return waiting_pod(pod(), node_selector={"host": on} if on else {}).pod


def marked(target):
    return replace(target, annotations={**target.annotations, "waiting-pods": "1"})


def nudge(nodes, refused, *, rules=RULES, idle=40, turn=0, failing=()):
    return plan_nudge(rules, nodes, refused, idle=idle, turn=turn, failing=failing)


def test_waiting_pods_are_retried_under_twice_a_minute_whatever_the_load():
    for nodes in (HOT, [*HOT, node("cool", 0.1)]):
        assert nudge(nodes, [waiting()], idle=39.9) is None
        assert nudge(nodes, [waiting()], idle=40) == (["a"], [])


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
