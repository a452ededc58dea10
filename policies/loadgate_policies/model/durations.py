"""Prometheus durations, such as 90s or 1h30m."""

import re

from loadgate_policies.errors import quoted

_UNITS = {
    "y": 31_536_000_000,
    "w": 604_800_000,
    "d": 86_400_000,
    "h": 3_600_000,
    "m": 60_000,
    "s": 1000,
    "ms": 1,
}
_DURATION = re.compile("".join(rf"(?:([0-9]{{1,12}}){unit} ?)?" for unit in _UNITS))


def parse_duration(text: str) -> float:
    """Seconds. A bare number other than 0 is refused, because its unit would be a guess."""
    text = text.strip()
    if text == "0":
        return 0.0
    if text and (match := _DURATION.fullmatch(text)):
        return sum(int(n) * size for n, size in zip(match.groups(), _UNITS.values(), strict=True) if n) / 1000
    if re.fullmatch(r"[0-9]{1,12}", text):
        raise ValueError(f'{text} has no unit; did you mean "{text}s" or "{text}m"?')
    raise ValueError(f"{quoted(text)} is not a duration; write whole numbers with units, largest first: 30s, 5m, 1h30m")


def format_duration(seconds: float) -> str:
    rest, text = round(seconds * 1000), ""
    for unit in ("d", "h", "m", "s", "ms"):
        count, rest = divmod(rest, _UNITS[unit])
        if count:
            text += f"{count}{unit}"
    return text or "0s"
