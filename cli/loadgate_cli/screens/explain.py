"""Draws `explain` for a pod, a node or a workload."""

from collections.abc import Mapping

from rich.console import Group, RenderableType
from rich.text import Text

from loadgate_cli.screens.nodes import STYLES, load_table, node_table, verdict_of
from loadgate_cli.screens.parts import amount, line, quantity, rest, stack, table, unchecked_lines, upper_bound_lines
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_reports.explain_node import NodeExplanation
from loadgate_reports.explain_pod import Candidate, Explanation
from loadgate_reports.explain_workload import WorkloadExplanation
from loadgate_reports.nodes import MetricReport, SizeReport


def explain_screen(
    found: Explanation | NodeExplanation | WorkloadExplanation, limit: int, width: int
) -> RenderableType:
    caveat = upper_bound_lines(found.upper_bound)
    if isinstance(found, NodeExplanation):
        return Group(*caveat, _node_screen(found, limit, width))
    if isinstance(found, WorkloadExplanation):
        return Group(*caveat, _workload_screen(found, limit, width))
    return Group(*caveat, _pod_screen(found, limit, width))


def _node_screen(found: NodeExplanation, limit: int, width: int) -> RenderableType:
    rows, shown = table("POD", ">CPU", "SIZE", ">MEMORY", "SIZE", ""), found.pods[: limit or None]
    for column in rows.columns[1:]:
        column.no_wrap = True
    for pod in shown:
        cells = (cell for resource, size in pod.size.items() for cell in (quantity(size.amount, resource), size.kind))
        rows.add_row(line(pod.pod), *cells, "in flight" if pod.in_flight else "")
    beyond = (cell for resource in RESOURCES for cell in (quantity(found.unaccounted.get(resource), resource), ""))
    rows.add_row("(no pod)", *beyond, style="dim")
    return Group(
        load_table([found.node], width),
        "",
        rows,
        *rest(len(shown), len(found.pods), "pods"),
        "",
        line(found.conclusion, "bold"),
        *([line(f"Relief: {found.relief}.")] if found.relief else []),
    )


def _workload_screen(found: WorkloadExplanation, limit: int, width: int) -> RenderableType:
    rows, shown = node_table(width, ">LOAD", ">THRESHOLD", ">REPLICAS", "VERDICT"), found.nodes[: limit or None]
    for node in shown:
        rows.add_row(
            line(node.name),
            stack(list(node.metrics)),
            stack([amount(metric.projected, metric.share) for metric in node.metrics.values()]),
            stack([amount(metric.threshold, metric.share) for metric in node.metrics.values()]),
            f"{node.replicas:,}",
            verdict_of(node),
        )
    schedulers = ", ".join(f"{name} ({count:,})" for name, count in found.schedulers.items())
    return Group(
        Group(rows, *rest(len(shown), len(found.nodes)), "") if shown else Group(),
        *unchecked_lines(found.unchecked),
        *([_size_line(found.size)] if found.size else []),
        *([line(f"Scheduler: {schedulers}.")] if schedulers else []),
        line(found.conclusion, "bold"),
        *(line(f"{len(each.pods):,} like {each.pods[0]}: {each.conclusion}", "bold") for each in found.waiting),
    )


def _pod_screen(explanation: Explanation, limit: int, width: int) -> RenderableType:
    shown = explanation.nodes[: limit or None]
    rows = node_table(width, ">READING", ">IN FLIGHT", ">THRESHOLD", ">SCORE", "VERDICT")
    for node in shown:
        metrics = node.metrics.values()
        readings = [
            Text(m.state, "yellow") if m.projected is None else Text(amount(m.reading, m.share), "red" if m.hot else "")
            for m in metrics
        ]
        rows.add_row(
            line(node.name),
            stack(list(node.metrics)),
            stack(readings),
            stack([_correction(metric) for metric in metrics]),
            stack([amount(metric.threshold, metric.share) for metric in metrics]),
            "-" if node.score is None else str(node.score),
            stack([Text(node.verdict, STYLES[node.verdict]), *_why_not(node)]),
        )
    left_out = [line(f"Not evaluated: {', '.join(explanation.left_out)}.", "dim")] if explanation.left_out else []
    return Group(
        *([rows] if shown else []),
        *rest(len(shown), len(explanation.nodes)),
        *left_out,
        *unchecked_lines(explanation.unchecked),
        "",
        *(line(f"Event: {event}") for event in explanation.events),
        *([_size_line(explanation.size, explanation.pod_class)] if explanation.size else []),
        line(explanation.conclusion, "bold"),
    )


def _why_not(node: Candidate) -> list[str]:
    if node.passed_over_for:
        return [f"passed over for {node.passed_over_for}"]
    return [node.reason] if node.reason else []


def _correction(metric: MetricReport) -> str:
    return f"{metric.in_flight - metric.credit:+.1%}" if metric.in_flight or metric.credit else "-"


def _size_line(sizes: Mapping[Resource, SizeReport], pod_class: str | None = None) -> Text:
    cpu, memory = sizes["cpu"], sizes["memory"]
    size = f"Size: {cpu.amount:.3g} CPU ({cpu.kind}), {memory.amount / 2**20:,.0f} MiB ({memory.kind})."
    return line(size + (f" Class: {pod_class}." if pod_class else ""))
