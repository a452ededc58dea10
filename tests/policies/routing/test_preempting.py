"""Which pods are left to the default scheduler because they would preempt, and which are handed back to it."""

from dataclasses import replace

import pytest

from loadgate_policies.model.pods import WaitNotes
from loadgate_policies.model.workloads import Workload
from loadgate_policies.routing.free_room import ROOM_TO_SPARE, FreeRoom
from loadgate_policies.routing.routes import HandBacks
from tests.support.pure import NOW, node, pod

FILLER = pod("filler", 6, node="a", priority=-10)
URGENT = pod("urgent", 3, of="web", scheduler="loadgate")


def room_with(*bound):
    room = FreeRoom()
    room.topology.set_node(node("a"))
    for each in bound:
        room.set_bound(each)
    return room


@pytest.mark.parametrize(
    ("victim", "arriving", "expected"),
    [
        ({}, {}, True),
        ({}, {"never_preempts": True}, False),
        ({}, {"priority": -10}, False),
        ({"finished": True}, {}, False),
    ],
)
def test_only_a_pod_that_has_no_room_and_a_possible_victim_would_preempt(victim, arriving, expected):
    room = room_with(replace(FILLER, **victim))
    assert room.would_preempt(pod("large", 5, of="web", **arriving), NOW) == expected
    assert not room.would_preempt(pod("small", 4, of="web", **arriving), NOW)


@pytest.mark.parametrize(("kind", "needs_more"), [("Pod", True), ("Workflow", True), ("CronJob", False)])
def test_a_pod_that_cannot_be_handed_back_needs_room_to_spare(kind, needs_more):
    room, arriving = room_with(FILLER), pod("step", 5, workload=Workload("default", kind, "nightly"))
    for serial in range(ROOM_TO_SPARE // 2 - 1):
        room.topology.set_node(node(f"empty-{serial}"))
    assert room.would_preempt(arriving, NOW) == needs_more
    assert not room.would_preempt(replace(arriving, priority=FILLER.priority), NOW)
    room.topology.set_node(node("last"))
    assert not room.would_preempt(arriving, NOW)


def test_a_routed_pod_takes_room_once_from_its_admission_until_it_has_gone():
    room, one_core = room_with(FILLER), pod("other", 1, of="other")

    def free_cores():
        return next(cores for cores in range(5) if room.would_preempt(pod("other", cores + 1, of="other"), NOW))

    room.note_admitted(replace(URGENT, uid="", name=""), NOW)
    assert free_cores() == 1
    room.note_created(URGENT)
    room.set_pending(URGENT)
    assert free_cores() == 1
    room.set_bound(bound := replace(URGENT, node="a"))
    room.drop_pending(URGENT)
    assert free_cores() == 1 and not room.would_preempt(one_core, NOW)
    room.drop_bound(bound)
    assert free_cores() == 4


def test_a_pod_that_was_never_created_or_was_turned_down_takes_no_room():
    room = room_with(FILLER)
    room.note_admitted(URGENT, NOW)
    room.set_pending(replace(URGENT, uid="refused", pending_message="loadgate: cpu is over its threshold"))
    assert [room.would_preempt(URGENT, NOW + seconds) for seconds in (1, 3)] == [True, False]


@pytest.mark.parametrize(
    ("cores", "notes", "is_lost"),
    [(6, WaitNotes(), True), (1, WaitNotes(), False), (6, WaitNotes(recalled_to="a"), False)],
)
def test_a_pod_is_handed_back_when_their_pod_takes_the_room_that_it_evicted_for(cores, notes, is_lost):
    now = 0
    room, hand_backs = room_with(replace(FILLER, terminating=True)), HandBacks(lambda: now)
    preemptor = pod("urgent", 8, of="web", nominated="a", pending_message="Insufficient cpu", wait=notes)
    hand_backs.set_pending(preemptor)
    room.set_bound(theirs := pod("replacement", cores, node="a", priority=-10))
    hand_backs.note_binding(theirs, room.has_lost_its_room)
    assert hand_backs.replaces_one(URGENT) == is_lost and not hand_backs.due((), NOW)
    now = 1
    assert hand_backs.due((), NOW) == [(preemptor, "lost_room")] * is_lost
    hand_backs.drop_pending(preemptor)
    now = 100
    assert not hand_backs.due((), NOW) and not hand_backs.replaces_one(URGENT)


def test_a_stranded_pod_is_not_handed_back_while_it_is_young_or_gated():
    old = replace(URGENT, created=NOW - 60)
    stranded = [old, replace(old, gated=True), replace(old, created=NOW - 1)]
    assert HandBacks(lambda: 0).due(stranded, NOW) == [(old, "scheduler_down")]
