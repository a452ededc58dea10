"""`top`: a line for each metric of each node."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from loadgate_cli.screens.parts import age, amount, bar, glyphs, line, rest, stack, table
from loadgate_policies.errors import printable
from loadgate_scheduler.reports.nodes import MetricReport, NodeReport
from loadgate_scheduler.reports.top import Top

STYLES = {"ok": "green", "passes": "green", "hot": "red", "refused": "red", "unknown": "yellow", "excluded": "dim"}
_HISTOGRAMS = 2


def _load_bar(metric: MetricReport, width: int) -> Text:
    if metric.projected is None or metric.reading is None:
        return Text(metric.state, "yellow")
    scale = 1.0 if metric.share else abs(metric.threshold or 0) / 0.7
    if not scale:
        return Text()
    mark = None if metric.threshold is None else metric.threshold / scale
    style = "red" if metric.hot else "green"
    shown = min(metric.reading, metric.projected)
    return bar(shown / scale, extra=metric.projected - shown, mark=mark, width=width, style=style)


def node_table(width: int, *headers: str) -> Table:
    """Only the node's name and the last column give way on a narrow terminal."""
    rows = table("NODE", "METRIC", *headers)
    rows.padding = (0, 1 if width >= 100 else 0, 0, 1)
    for column in rows.columns[1:-1]:
        column.no_wrap = True
    return rows


def _histograms(nodes: Sequence[NodeReport]) -> Table:
    shares = [(name, metric.projected) for node in nodes for name, metric in node.metrics.items() if metric.share]
    names = [name for name, _ in Counter(name for name, _ in shares).most_common(_HISTOGRAMS)]
    counts = {
        name: Counter(min(4, int(value * 5)) for each, value in shares if each == name and value is not None)
        for name in names
    }
    rows = table("LOAD", *(header for name in names for header in (f"NODES BY {name}", ">")))
    for band in reversed(range(5)):
        cells = [
            cell
            for name in names
            for cell in (bar(counts[name][band] / len(nodes), width=20, style="cyan"), Text(f"{counts[name][band]:,}"))
        ]
        rows.add_row("80%+" if band == 4 else f"{band * 20}-{band * 20 + 20}%", *cells)
    return rows


def load_table(shown: Sequence[NodeReport], width: int) -> Table:
    rows = node_table(width, "", ">LOAD", ">MAX", ">REQ", ">AGE", ">NEW", "VERDICT")
    for node in shown:
        metrics = node.metrics.values()
        notes = ["tainted"] * node.tainted + ([printable(f"pool {node.pool}")] if node.pool else [])
        notes += [printable(f"hot for {name}") for name in node.hot_for if node.verdict != "hot"]
        rows.add_row(
            line(node.name),
            stack(list(node.metrics)),
            stack([_load_bar(metric, 10 if width < 100 else 20) for metric in metrics]),
            stack([amount(metric.projected, metric.share) for metric in metrics]),
            stack([amount(metric.threshold, metric.share) for metric in metrics]),
            stack([amount(metric.requested, True) for metric in metrics]),
            stack([age(metric.age_seconds) for metric in metrics]),
            str(node.pods_in_flight),
            stack([Text(node.verdict, STYLES[node.verdict]), *notes]),
        )
    return rows


def top_screen(top: Top, limit: int, width: int) -> RenderableType:
    if not top.nodes:
        return line("No nodes found; check -l and --context.")
    verdicts, shown = Counter(node.verdict for node in top.nodes), top.nodes[: limit or None]
    summary = f"{len(top.nodes):,} nodes: " + ", ".join(f"{verdicts[v]:,} {v}" for v in ("hot", "ok", "unknown"))
    rows = load_table(shown, width)
    solid, shaded, _, tick = glyphs()
    return Group(
        line(summary + (". Shadow mode: nothing is refused." if top.mode == "shadow" else ""), "bold"),
        *(line(f"warning: {warning}", "yellow") for warning in top.warnings),
        "",
        _histograms(top.nodes),
        "",
        rows,
        *rest(len(shown), len(top.nodes)),
        line(
            f"{solid} reading  {shaded} in flight  {tick} MAX, the threshold  REQ requested  NEW pods in flight", "dim"
        ),
    )
