"""The annotation format, `loadgate.io/cpu: "0.6231,2026-12-25T08:45:37Z"`, and when to trust it."""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

FUTURE_TOLERANCE = 60.0
# Use can exceed what a node nominally has, but not by this much.
MAX_SHARE = 2.0

State = Literal["fresh", "stale", "future", "malformed", "absent"]
STATES: tuple[State, ...] = get_args(State)

_FORMAT = re.compile(
    r"(-?\d{1,40}(?:\.\d{1,40})?(?:[eE][+-]?\d{1,3})?),(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d))",
    re.ASCII,
)


class Reading(NamedTuple):
    value: float
    time: float


def format_time(time: float) -> str:
    return datetime.fromtimestamp(math.floor(time), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_reading(reading: Reading) -> str:
    size = abs(reading.value)
    style = ".4f" if size == 0 or 1e-4 <= size < 1000 else ".15g"
    return f"{reading.value + 0.0:{style}},{format_time(reading.time)}"


@lru_cache(maxsize=1024)  # a node is judged again for each pod that it gets
def parse_reading(text: str) -> Reading | None:
    match = _FORMAT.fullmatch(text)
    if not match:
        return None
    try:
        reading = Reading(float(match[1]), datetime.fromisoformat(match[2]).timestamp())
    except ValueError:
        return None
    return reading if math.isfinite(reading.value) else None


def examine(text: str | None, *, max_age: float, is_share: bool, now: float) -> tuple[Reading | None, State]:
    """An annotation's reading and its state. Every state but "fresh" is unknown load."""
    if text is None:
        return None, "absent"
    reading = parse_reading(text)
    if reading is None or (is_share and not 0 <= reading.value <= MAX_SHARE):
        return None, "malformed"
    if now - reading.time > max_age:
        return reading, "stale"
    if reading.time - now > FUTURE_TOLERANCE:
        return reading, "future"
    return reading, "fresh"
