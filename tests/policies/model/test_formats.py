import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgate_policies.model.quantities import format_duration, parse_duration, parse_quantity
from loadgate_policies.model.readings import Reading, examine, format_reading, parse_reading
from tests.support.pure import NOW


def test_the_documented_annotation():
    reading = parse_reading("0.6231,2026-12-25T08:45:37Z")
    assert reading == Reading(0.6231, 1798188337)
    assert format_reading(reading) == "0.6231,2026-12-25T08:45:37Z"


@given(st.floats(-1e300, 1e300), st.integers(0, 2**33))
def test_a_reading_survives_being_written(value, time):
    reading = parse_reading(format_reading(Reading(value, time)))
    assert reading.time == time
    assert reading.value == pytest.approx(value, abs=5.1e-5, rel=1e-12)


@given(st.text() | st.from_regex(r"-?\d+(\.\d+)?(e\d+)?,\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", fullmatch=True))
def test_any_text_is_a_finite_reading_or_malformed(text):
    reading, state = examine(text, max_age=300, is_share=True, now=NOW)
    assert state == "malformed" if reading is None else 0 <= reading.value <= 2


@pytest.mark.parametrize("value", ["NaN", "+Inf", "1e999", "", "0,5", "1_0", "٣"])
def test_what_float_would_accept_is_not_a_reading(value):
    assert parse_reading(f"{value},2026-12-25T08:45:37Z") is None


@pytest.mark.parametrize(
    ("age", "state"), [(0, "fresh"), (300, "fresh"), (301, "stale"), (-60, "fresh"), (-61, "future")]
)
def test_age_decides_trust(age, state):
    assert examine(format_reading(Reading(0.5, NOW - age)), max_age=300, is_share=True, now=NOW)[1] == state


@given(st.integers(0, 10**11))
def test_a_duration_survives_being_written(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000


@pytest.mark.parametrize(
    ("text", "seconds"), [("1h30m", 5400), ("90s", 90), ("1m500ms", 60.5), ("1w", 604800), ("0", 0)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "60", "1.5m", "30m1h", "-1s", "1:30", "5 minutes", "5M"])
def test_what_is_not_a_duration(text):
    with pytest.raises(ValueError, match=r"no unit|not a duration"):
        parse_duration(text)


SUFFIXES = {
    "": 1,
    "n": 1e-9,
    "m": 1e-3,
    "k": 1e3,
    "M": 1e6,
    "E": 1e18,
    "Ki": 2**10,
    "Gi": 2**30,
    "e3": 1e3,
    "E-2": 0.01,
}


@given(st.decimals(0, 10**6, places=3), st.sampled_from(sorted(SUFFIXES)))
def test_a_quantity_is_its_number_times_its_suffix(number, suffix):
    assert parse_quantity(f"{number}{suffix}") == pytest.approx(min(2**63, float(number) * SUFFIXES[suffix]))


@pytest.mark.parametrize("text", ["", "1K", "1GB", "0,5", "1e3Mi", "NaN"])
def test_what_is_not_a_quantity(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("value", "text"),
    [(-0.0, "0.0000"), (0.5, "0.5000"), (0.0001, "0.0001"), (0.00001, "1e-05"), (999.5, "999.5000"), (1000, "1000")],
)
def test_how_values_are_written(value, text):
    assert format_reading(Reading(value, NOW)).startswith(f"{text},")


@pytest.mark.parametrize(
    ("text", "amount"),
    [("1e120", 2**63), ("9" * 400 + "Ei", 2**63), ("1e" + "9" * 30, 2**63), ("1e-400", 0), ("1E", 1e18)],
)
def test_any_quantity_that_the_api_server_takes_is_finite(text, amount):
    assert parse_quantity(text) == amount
