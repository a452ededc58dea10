from dataclasses import replace

import pytest

from loadgate_policies.autoscale import TAINT, wants_taint
from loadgate_policies.loading import load_policy
from loadgate_policies.readings import Reading, parse_reading
from loadgate_policies.writing import Urgency, brought_forward, plan_write
from tests.support.pure import NOW, node, policy

DEFAULT = load_policy("default").policy


@pytest.mark.parametrize(
    ("old", "age", "new", "waiting", "urgency"),
    [
        (None, 0, 0.3, False, Urgency.FIRST),
        (None, 0, 0.9, False, Urgency.CROSSING),
        (0.3, 60, 0.31, False, None),
        (0.3, 60, 0.31, True, Urgency.CHANGE),
        (0.9, 60, 0.9, True, None),
        (0.3, 60, 0.33, False, Urgency.CHANGE),
        (0.699, 60, 0.701, False, Urgency.CROSSING),
        (0.701, 60, 0.699, False, Urgency.CROSSING),
        (0.3, 180, 0.3, False, None),
        (0.3, 240, 0.3, False, Urgency.REFRESH),
        (0.3, -10, 0.9, False, None),  # ours is older than what is there
        (0.3, -600, 0.3, False, Urgency.FIRST),
    ],
)
def test_what_is_worth_a_write(old, age, new, waiting, urgency):
    write = plan_write(DEFAULT, node("a", old, at=NOW - age), {"cpu": Reading(new, NOW)}, now=NOW, pods_waiting=waiting)
    assert (write and write.urgency) == urgency


def test_steady_load_takes_15_writes_an_hour_and_never_expires():
    subject, writes = node("a"), 0
    for now in range(int(NOW), int(NOW) + 3600, 60):
        measured = {"cpu": Reading(0.4 + now % 7 / 1000, now), "memory": Reading(0.5, now)}
        if write := plan_write(DEFAULT, subject, measured, now=now + 1):
            subject, writes = replace(subject, annotations=write.annotations), writes + 1
        # The next chance to write may come a period and a half later.
        assert all(now + 90 - parse_reading(text).time < 300 for text in subject.annotations.values())
    assert writes == 15


def rounds_of_steady_load(size):
    """The number of writes in each period of an hour."""
    nodes, counts = {f"n{n}": node(f"n{n}") for n in range(size)}, []
    for now in range(int(NOW), int(NOW) + 3600, 60):
        measured = {"cpu": Reading(0.4, now)}
        writes = {name: plan_write(DEFAULT, each, measured, now=now, early=True) for name, each in nodes.items()}
        due = [name for name, write in writes.items() if write and write.urgency != Urgency.EARLY]
        due_next = [name for name, write in writes.items() if write and write.urgency == Urgency.EARLY]
        due += brought_forward(due_next, len(due))
        nodes |= {name: replace(nodes[name], annotations=writes[name].annotations) for name in due}
        counts.append(len(due))
    return counts


def test_a_wave_of_refreshes_is_levelled_for_few_extra_writes():
    counts = rounds_of_steady_load(1200)
    assert max(counts[1:]) == 600 and max(counts[-8:]) < 330
    assert 15 <= sum(counts) / 1200 < 16


def test_a_small_cluster_is_never_refreshed_early():
    assert rounds_of_steady_load(20) == [20, 0, 0, 0] * 15


def test_a_metric_that_left_the_policy_is_removed():
    assert plan_write(DEFAULT, node("a", others={"old": 1, "waiting-pods": 1}), {}, now=NOW).annotations == {
        "old": None
    }


AUTOSCALE = policy(autoscale={}, pools=[{"name": "batch", "nodeSelector": {"pool": "b"}, "thresholds": {"cpu": "90%"}}])
TAINTED = {"taints": (TAINT,)}


@pytest.mark.parametrize(
    ("rules", "subject", "waited", "wanted"),
    [
        (AUTOSCALE, node("hot", 0.8), 30, True),
        (AUTOSCALE, node("hot by memory", 0.1, 0.9), 30, True),
        (AUTOSCALE, node("too soon", 0.8), 29, False),
        (AUTOSCALE, node("nobody waits", 0.8), None, False),
        (AUTOSCALE, node("warm", 0.69), 30, False),
        (AUTOSCALE, node("pool", 0.8, labels={"pool": "b"}), 30, False),
        (AUTOSCALE, node("young", 0.8, created=NOW - 599), 30, False),
        (AUTOSCALE, node("no reading"), 30, False),
        (AUTOSCALE, node("stays", 0.66, **TAINTED), None, True),
        (AUTOSCALE, node("stays by memory", 0.1, 0.81, **TAINTED), None, True),
        (AUTOSCALE, node("cooled", 0.65, **TAINTED), 30, False),
        (AUTOSCALE, node("expired", 0.9, at=NOW - 301, **TAINTED), 30, False),
        (policy(), node("no autoscale", 0.9, **TAINTED), 30, False),
        (policy(autoscale={}, mode="shadow"), node("shadow", 0.9, **TAINTED), 30, False),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_taint(rules, subject, waited, wanted):
    assert wants_taint(rules, subject, waiting_since=None if waited is None else NOW - waited, now=NOW) == wanted


def test_crossing_the_level_at_which_a_taint_lifts_is_written():
    write = plan_write(AUTOSCALE, node("a", 0.655, at=NOW - 60, **TAINTED), {"cpu": Reading(0.645, NOW)}, now=NOW)
    assert write.urgency == Urgency.CROSSING


@pytest.mark.parametrize(("age", "written"), [(300, True), (301, False)])
def test_a_measurement_that_has_expired_is_not_written(age, written):
    assert bool(plan_write(DEFAULT, node("a"), {"cpu": Reading(0.9, NOW - age)}, now=NOW)) == written
