import pytest

from loadgate_annotator.writing.pacing import Pace
from loadgate_policies.annotations.writes import Urgency


def sent_at(pace, urgency, count, now=100.0):
    times = []
    for _ in range(count):
        now = max(now, pace.turn_of(urgency))
        pace.taken(urgency, now)
        times.append(now - 100)
    return times


def test_writes_that_can_wait_are_spread_over_the_start_of_the_period_and_urgent_ones_are_not():
    pace = Pace()
    pace.spread(5000, period=60)
    assert sent_at(pace, Urgency.FIRST, 100)[-1] == 0
    assert sent_at(pace, Urgency.REFRESH, 5000)[-1] == pytest.approx(24, abs=0.1)


def test_a_few_writes_are_not_drawn_out():
    pace = Pace()
    pace.spread(10, period=3600)
    assert sent_at(pace, Urgency.CHANGE, 10)[-1] < 0.25


def test_only_an_unbroken_run_of_failures_pauses_writes_and_only_second_tries():
    pace = Pace()
    for _ in range(19):
        pace.failed(100)
    pace.succeeded()
    for _ in range(19):
        pace.failed(100)
    assert pace.turn_of(Urgency.CROSSING, failed_before=True) <= 100
    pace.failed(100)
    assert pace.turn_of(Urgency.CROSSING, failed_before=True) == 102
    assert pace.turn_of(Urgency.CROSSING) <= 100
