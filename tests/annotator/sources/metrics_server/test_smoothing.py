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


def test_many_samples_in_a_long_window():
    (*_, (mean, _)) = follow(Smoother(3600), *((t % 2, t, t) for t in range(5000)))
    assert mean == pytest.approx(0.5, abs=0.01)
