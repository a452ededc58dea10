import pytest

from loadgate_policies.relief.heat import Heat
from tests.support.relief import Fleet


def verdicts(readings):
    """Return why the node is not due after each reading. They are a minute apart, and None is a missing one."""
    cluster = Fleet()
    heat, found = Heat(cluster.view), []
    for value in readings:
        cluster.now += 60
        if value is not None:
            cluster.read("a", value)
        cluster.view.advance(cluster.now)
        found.append(heat.why_not_yet("a", "cpu"))
    return found


def averaged(loads):
    return [sum(loads[end - 5 : end]) / 5 for end in range(5, len(loads) + 1)]


def test_a_node_is_due_once_its_readings_have_been_hot_for_after_and_a_period():
    assert verdicts([0.9] * 7) == ["it has not been hot for 5m yet"] * 6 + [None]


@pytest.mark.parametrize("base", [0.1, 0.5, 0.65, 0.699])
@pytest.mark.parametrize("peak", [0.72, 0.8, 1.0])
@pytest.mark.parametrize("minutes", [1, 3, 4])
def test_a_spike_is_never_due_although_its_average_stays_hot_for_longer(base, peak, minutes):
    assert all(verdicts(averaged([base] * 5 + [peak] * minutes + [base] * 12)))


@pytest.mark.parametrize(
    "readings", [[0.9] * 5 + [0.6] + [0.9] * 5, [0.9] + [None] * 9, [0.9] + [None] * 6 + [0.9] * 3]
)
def test_a_cool_reading_or_a_gap_starts_the_time_again(readings):
    assert all(verdicts(readings))


def test_a_node_that_is_cooling_waits_until_it_has_stopped_and_noise_is_no_cooling():
    assert verdicts([0.99] * 6 + [0.9] * 4)[6:] == ["it is cooling already"] * 3 + [None]
    assert verdicts([0.9, 0.89] * 4)[-1] is None
