import pytest

from loadgate_annotator.sources.metrics_server import Sample, Smoother


def follow(smoother, *samples):
    """Each is (value, its time, the time of asking)."""
    return [next(iter(list(smoother.smooth([Sample("a", value, taken)], now))))[1:] for value, taken, now in samples]


def test_the_first_sample_counts_at_once_and_a_step_takes_a_window():
    means = follow(Smoother(300), *((0 if t < 300 else 1, t, t + 5) for t in range(0, 600, 60)))
    assert means == [(mean, t) for mean, t in zip([0] * 5 + [0.2, 0.4, 0.6, 0.8, 1], range(0, 600, 60), strict=True)]


def test_a_sample_that_is_served_again_counts_once_and_keeps_its_age():
    assert follow(Smoother(300), (0, 0, 1), (1, 60, 61), (1, 60, 121), (1, 60, 999))[-1] == (0.5, 60)


def test_a_kubelets_clock_that_is_ahead_or_set_back_freshens_nothing():
    assert follow(Smoother(300), (1, 5000, 10), (1, 5000, 400), (0, 420, 430)) == [(1, 10), (1, 10), (0, 420)]


def test_samples_that_advance_are_fresh_although_the_kubelets_clock_is_behind():
    assert follow(Smoother(300), (1, 400, 1000), (1, 430, 1030), (1, 430, 1999)) == [(1, 400), (1, 1000), (1, 1000)]


def test_a_sample_above_the_nodes_capacity_is_dropped():
    smoother = Smoother(300)
    means = [
        list(smoother.smooth([Sample("a", value, t)], t, lambda _: 16)) for t, value in enumerate((1e10, 2, 1e10, 4))
    ]
    assert [[each[1:] for each in mean] for mean in means] == [[], [(2, 1)], [(2, 1)], [(3, 3)]]


def test_many_samples_in_a_long_window():
    (*_, (mean, _)) = follow(Smoother(3600), *((t % 2, t, t) for t in range(5000)))
    assert mean == pytest.approx(0.5, abs=0.01)
