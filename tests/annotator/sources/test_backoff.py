from loadgate_annotator.sources.querying import Backoff, Outcome


def test_a_source_that_is_away_is_asked_again_within_a_minute_and_seldom():
    backoff = Backoff()
    waits = [backoff.after(Outcome.LACKING) for _ in range(2000)]
    assert waits[0] <= 4 and max(waits) <= 40 and sum(waits[:6]) > 100
    assert backoff.after(Outcome.GOOD) is None and not backoff.recovering and backoff.after(Outcome.LACKING) <= 4


def test_a_query_that_is_a_burden_is_asked_ever_more_seldom():
    backoff = Backoff()
    waits = [backoff.after(Outcome.COSTLY) for _ in range(9)]
    assert waits == sorted(waits) and waits[0] >= 48 and waits[-1] > 3 * 3600
