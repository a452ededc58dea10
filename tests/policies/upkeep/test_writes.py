from dataclasses import replace

import pytest

from loadgate_policies.model.keys import TAINT
from loadgate_policies.model.readings import Reading, parse_reading
from loadgate_policies.policy.loading import load_policy
from loadgate_policies.upkeep.writes import Urgency, plan_write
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


def test_a_metric_that_left_the_policy_is_removed():
    assert plan_write(DEFAULT, node("a", others={"old": 1, "waiting-pods": 1}), {}, now=NOW).annotations == {
        "old": None
    }


AUTOSCALE = policy(autoscale={}, pools=[{"name": "batch", "nodeSelector": {"pool": "b"}, "thresholds": {"cpu": "90%"}}])
TAINTED = {"taints": (TAINT,)}


def test_crossing_the_level_at_which_a_taint_lifts_is_written():
    write = plan_write(AUTOSCALE, node("a", 0.655, at=NOW - 60, **TAINTED), {"cpu": Reading(0.645, NOW)}, now=NOW)
    assert write.urgency == Urgency.CROSSING


@pytest.mark.parametrize(("age", "written"), [(300, True), (301, False)])
def test_a_measurement_that_has_expired_is_not_written(age, written):
    assert bool(plan_write(DEFAULT, node("a"), {"cpu": Reading(0.9, NOW - age)}, now=NOW)) == written
