"""Draws `report`: the distribution of each metric, before and after the split."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from loadgate_cli.screens.parts import amount, bar, line, table
from loadgate_policies.model.quantities import format_duration
from loadgate_reports.history import BINS, History, MetricHistory

_BANDS = 10


def history_screen(history: History) -> RenderableType:
    rows = table("METRIC", "PART", ">NODES", ">MEAN", ">DEVIATION", ">HIGHEST", ">ABOVE THRESHOLD")
    for metric in history.metrics:
        for part in metric.parts:
            deviation = f"{100 * part.deviation:.1f} points" if metric.share else amount(part.deviation, False)
            rows.add_row(
                metric.name,
                part.name,
                f"{part.nodes:,.0f}",
                amount(part.mean, metric.share),
                deviation,
                amount(part.highest, metric.share),
                "-" if part.above_threshold is None else f"{part.above_threshold:.1%}",
            )
    split = f", split at {history.split}" if history.split else ""
    return Group(
        line(f"From {history.start} to {history.end}, every {format_duration(history.step_seconds)}{split}.", "bold"),
        *(part for metric in history.metrics if metric.share and metric.parts for part in ("", _distribution(metric))),
        "",
        rows,
        line(
            "DEVIATION is across nodes. HIGHEST is the most loaded node. ABOVE THRESHOLD is a share of node-time.",
            "dim",
        ),
        *(line(f"{metric.name}: {note}", "yellow") for metric in history.metrics for note in metric.notes),
    )


def _distribution(metric: MetricHistory) -> Table:
    rows, width = table(metric.name, *(h for part in metric.parts for h in (part.name.upper(), ">"))), BINS // _BANDS
    for band in reversed(range(_BANDS)):
        shares = [sum((part.histogram or ())[band * width : (band + 1) * width]) for part in metric.parts]
        cells = (cell for share in shares for cell in (bar(share, width=20, style="cyan"), Text(f"{share:.1%}")))
        rows.add_row("90%+" if band == _BANDS - 1 else f"{band * 10}-{band * 10 + 10}%", *cells)
    return rows
