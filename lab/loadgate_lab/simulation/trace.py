"""Reads or generates a trace, which holds series of what workloads use, with a row for every five minutes."""

import csv
import gzip
import io
import itertools
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from loadgate_policies.errors import BadInput, quoted
from loadgate_policies.load.columns import Floats
from loadgate_policies.policy.documents import decode_text, read_file

# Each series is an array of (cpu, memory) rows, as shares of the workload's size.
Trace = list[Floats]

ROW_SECONDS = 300
MAX_BYTES = 64 * 2**20
_COLUMNS = ("series", "minute", "cpu", "memory")
_SUMMARIES = ("total", "totals", "grand total", "sum", "average", "mean")
_HEADER_WITHIN = 20
_MAX_MINUTES = 366 * 1440
# The limit applies both before and after interpolation, in which two rows a year apart become a hundred thousand.
_MAX_ROWS = 4_000_000
_MAX_LINE = 65_536


def made_up_trace(count: int = 400) -> Trace:
    """Return a day of series with a daily wave, drifting noise and occasional bursts. They are always the same."""
    random, rows = np.random.default_rng(0), 86400 // ROW_SECONDS
    noise = np.zeros((rows, count))
    for row in range(1, rows):
        noise[row] = 0.9 * noise[row - 1] + random.normal(0, 0.08, count)
    phase = np.linspace(0, 2 * math.pi, rows)[:, None] + random.uniform(0, 2 * math.pi, count)
    wave, bursts = 1 + random.uniform(0, 0.4, count) * np.sin(phase), 1 + (random.random((rows, count)) < 0.01)
    cpu = np.minimum(1, random.uniform(0.08, 0.4, count) * wave * bursts * np.exp(noise))
    memory = random.uniform(0.08, 0.4, count) * np.exp(noise / 5)
    return [np.column_stack((cpu[:, n], memory[:, n])) for n in range(count)]


def read_trace(path: Path) -> Trace:
    """Read a CSV file, which may be gzipped or saved by a spreadsheet, and interpolate it onto a five-minute grid."""
    series: dict[str, dict[float, tuple[float, float]]] = {}
    for line, name, minute, cpu, memory in _rows(path):
        rows = series.setdefault(name, {})
        if rows.setdefault(minute, (cpu, memory)) != (cpu, memory):
            raise BadInput(f"{path}:{line}: series {quoted(name)} has two rows for minute {minute:g}; keep one")
    trace, grid_rows = [], 0.0
    for name in sorted(series):
        minutes = sorted(series[name])
        if minutes[-1] - minutes[0] > _MAX_MINUTES:
            raise BadInput(f"{path}: series {quoted(name)} spans over a year; is its minute column in minutes?")
        grid_rows += 1 + (minutes[-1] - minutes[0]) // 5
        if grid_rows > _MAX_ROWS:
            raise BadInput(f"{path}: over the limit of {_MAX_ROWS:,} five-minute rows; use fewer or shorter series")
        values, grid = np.array([series[name][m] for m in minutes]), np.arange(minutes[0], minutes[-1] + 1e-6, 5)
        trace.append(np.column_stack([np.interp(grid, minutes, column) for column in values.T]) / 100)
    trace = [one for one in trace if one[:, 0].mean() > 0]
    if not trace:
        raise BadInput(f"{path}: no series uses any CPU; add rows under the header")
    if max(one[:, 0].max() for one in trace) <= 0.01:
        raise BadInput(f"{path}: cpu never exceeds 1, which looks like a share; give percent, from 0 to 100")
    return trace


def _text(path: Path) -> str:
    data = read_file(path, MAX_BYTES)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise BadInput(f"{path}: the gzip file is damaged; fetch or compress it again") from None
        if len(data) > MAX_BYTES:
            raise BadInput(f"{path}: larger than the limit of 64 MiB once unpacked")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise BadInput(f"{path}: this is a workbook; save it as CSV")
    # A spreadsheet may use a legacy code page. Only its no-break space matters, since its other bytes occur in names.
    return decode_text(data, str(path), "surrogateescape").replace("\udca0", "\xa0")


def _lines(path: Path) -> list[str]:
    text = _text(path)
    if max(text.count("\n"), text.count("\r")) > _MAX_ROWS:
        raise BadInput(f"{path}: over the limit of {_MAX_ROWS:,} lines; use fewer or shorter series")
    lines = re.split(r"\r\n?|\n", text)
    if max(map(len, lines)) > _MAX_LINE:
        raise BadInput(f"{path}: has a line over the limit of {_MAX_LINE:,} characters; is it CSV?")
    return lines


def _rows(path: Path) -> Iterator[tuple[int, str, float, float, float]]:
    lines = _lines(path)
    try:
        start, delimiter, header = _header(path, lines)
        columns = [header.index(name) for name in _COLUMNS]
        reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            line = start + 1 + reader.line_num
            if not "".join(cells).strip() or cells[0].startswith("#") or list(map(_title, cells)) == header:
                continue
            if len(cells) <= max(columns) or "".join(cells[len(header) :]).strip():
                raise BadInput(
                    f"{path}:{line}: has {len(cells)} cells under a header of {len(header)}; "
                    "remove notes and totals, and quote numbers that hold a comma"
                )
            name, *numbers = (cells[index].strip() for index in columns)
            if not name:
                raise BadInput(f"{path}:{line}: series is empty; name it on every row")
            if name.lower().rstrip(":") in _SUMMARIES:
                raise BadInput(
                    f"{path}:{line}: {quoted(name)} looks like a summary row; remove it, or rename the series"
                )
            minute, cpu, memory = (
                _number(text, column, f"{path}:{line}") for text, column in zip(numbers, _COLUMNS[1:], strict=True)
            )
            yield line, name, minute, cpu, memory
    except csv.Error as error:
        raise BadInput(f"{path}: not CSV ({error}); check its quotes") from None


def _title(cell: str) -> str:
    return re.sub(r"[\s(\[]*%[)\]]?$", "", cell.strip().lower())


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for index, delimiter in itertools.product(range(min(len(lines), _HEADER_WITHIN)), ",;\t|"):
        header = [_title(cell) for cell in next(csv.reader([lines[index]], delimiter=delimiter, skipinitialspace=True))]
        if all(header.count(name) == 1 for name in _COLUMNS):
            return index, delimiter, header
    raise BadInput(f"{path}: no header with the columns {', '.join(_COLUMNS)}, each once; add one")


def _number(text: str, column: str, place: str) -> float:
    plain = "".join(text.removesuffix("%").split())
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", plain):
        if column != "minute":
            raise BadInput(f"{place}: {column}: {quoted(text)} could be a decimal or thousands; write it with a point")
        plain = plain.replace(",", "")
    elif column == "minute" and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", plain) and not plain.endswith(".000"):
        raise BadInput(f"{place}: minute: {quoted(text)} could be a decimal or thousands; remove the separator")
    try:
        value = float(plain.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value <= (1e12 if column == "minute" else 10_000):
        wanted = "a number of minutes" if column == "minute" else "a percentage, such as 12.5"
        raise BadInput(f"{place}: {column}: {quoted(text)} is not {wanted}")
    return value
