"""`top` and `explain`: a line for each metric of each node."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from loadgate_cli.screens.parts import age, amount, bar, glyphs, line, table
from loadgate_policies.errors import printable
from loadgate_scheduler.reports.explain import Explanation
from loadgate_scheduler.reports.nodes import MetricReport, NodeReport
from loadgate_scheduler.reports.top import Top

_STYLES = {"ok": "green", "passes": "green", "hot": "red", "refused": "red", "unknown": "yellow", "excluded": "dim"}
_HISTOGRAMS = 2


def _stack(cells: Sequence[str | Text]) -> Text:
    return Text("\n").join(Text(cell) if isinstance(cell, str) else cell for cell in cells)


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


def _node_table(width: int, *headers: str) -> Table:
    """Only the node's name and the last column give way on a narrow terminal."""
    rows = table("NODE", "METRIC", *headers)
    rows.padding = (0, 1 if width >= 100 else 0, 0, 1)
    for column in rows.columns[1:-1]:
        column.no_wrap = True
    return rows


def _rest(shown: int, total: int) -> list[Text]:
    return [line(f"{total - shown:,} more nodes; --limit 0 shows all.", "dim")] if total > shown else []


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


def top_screen(top: Top, limit: int, width: int) -> RenderableType:
    if not top.nodes:
        return line("No nodes found; check -l and --context.")
    verdicts, shown = Counter(node.verdict for node in top.nodes), top.nodes[: limit or None]
    summary = f"{len(top.nodes):,} nodes: " + ", ".join(f"{verdicts[v]:,} {v}" for v in ("hot", "ok", "unknown"))
    rows = _node_table(width, "", ">LOAD", ">MAX", ">REQ", ">AGE", ">NEW", "VERDICT")
    for node in shown:
        metrics = node.metrics.values()
        notes = ["tainted"] * node.tainted + ([printable(f"pool {node.pool}")] if node.pool else [])
        notes += [printable(f"hot for {name}") for name in node.hot_for if node.verdict != "hot"]
        rows.add_row(
            line(node.name),
            _stack(list(node.metrics)),
            _stack([_load_bar(metric, 10 if width < 100 else 20) for metric in metrics]),
            _stack([amount(metric.projected, metric.share) for metric in metrics]),
            _stack([amount(metric.threshold, metric.share) for metric in metrics]),
            _stack([amount(metric.requested, True) for metric in metrics]),
            _stack([age(metric.age_seconds) for metric in metrics]),
            str(node.pods_in_flight),
            _stack([Text(node.verdict, _STYLES[node.verdict]), *notes]),
        )
    solid, shaded, _, tick = glyphs()
    return Group(
        line(summary + (". Shadow mode: nothing is refused." if top.mode == "shadow" else ""), "bold"),
        *(line(f"warning: {warning}", "yellow") for warning in top.warnings),
        "",
        _histograms(top.nodes),
        "",
        rows,
        *_rest(len(shown), len(top.nodes)),
        line(
            f"{solid} reading  {shaded} in flight  {tick} MAX, the threshold  REQ requested  NEW pods in flight", "dim"
        ),
    )


def explain_screen(explanation: Explanation, limit: int, width: int) -> RenderableType:
    shown = explanation.nodes[: limit or None]
    rows = _node_table(width, ">READING", ">IN FLIGHT", ">THRESHOLD", ">SCORE", "VERDICT")
    for node in shown:
        metrics = node.metrics.values()
        readings = [
            Text(m.state, "yellow") if m.projected is None else Text(amount(m.reading, m.share), "red" if m.hot else "")
            for m in metrics
        ]
        rows.add_row(
            line(node.name),
            _stack(list(node.metrics)),
            _stack(readings),
            _stack([_correction(metric) for metric in metrics]),
            _stack([amount(metric.threshold, metric.share) for metric in metrics]),
            "-" if node.score is None else str(node.score),
            _stack([Text(node.verdict, _STYLES[node.verdict]), *([node.reason] if node.reason else [])]),
        )
    left_out = [line(f"Not evaluated: {', '.join(explanation.left_out)}.", "dim")] if explanation.left_out else []
    return Group(
        rows,
        *_rest(len(shown), len(explanation.nodes)),
        *left_out,
        "",
        _size_line(explanation),
        line(explanation.conclusion, "bold"),
    )


def _correction(metric: MetricReport) -> str:
    return f"{metric.in_flight - metric.credit:+.1%}" if metric.in_flight or metric.credit else "-"


def _size_line(explanation: Explanation) -> Text:
    cpu, memory = explanation.size["cpu"], explanation.size["memory"]
    size = f"Size: {cpu.amount:.3g} CPU ({cpu.kind}), {memory.amount / 2**20:,.0f} MiB ({memory.kind})."
    return line(size + (f" Class: {explanation.pod_class}." if explanation.pod_class else ""))
