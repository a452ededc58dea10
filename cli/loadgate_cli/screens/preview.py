"""Draws `preview`, and its progress."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as ProgressBars

from loadgate_cli.screens.parts import bar, console, line, quantity, request, rest, table
from loadgate_reports.preview.answers import Heat, NodeCount, Preview, ReplayQuality
from loadgate_reports.preview.series import Progress


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show one bar on the error stream. Where that is no terminal, name each stage once."""
    errors, named = console(stderr=True), set[str]()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with ProgressBars(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bars:
        task = bars.add_task("", total=1)

        def show(stage: str, done: float) -> None:
            bars.update(task, description=stage, completed=done)
            if not errors.is_terminal and stage not in named:
                named.add(stage)
                errors.print(stage)

        yield show


def arms(found: Preview) -> dict[str, Heat]:
    named = {"as it was": found.actual, "with loadgate": found.loadgate, "and with relief": found.relief}
    return {name: heat for name, heat in named.items() if heat}


def preview_screen(found: Preview, limit: int) -> RenderableType:
    return Group(
        line(f"{found.nodes.now:,} nodes and {found.pods:,} pods, from {found.start} to {found.end}"),
        *_heat(found),
        *_nodes(found, limit),
        *_requests(found, limit),
        "",
        *([line(_fidelity(found.fidelity), "" if found.fidelity.good else "red")] if found.fidelity else []),
        *(line(f"note: {note}", "yellow") for note in found.notes),
        line(found.verdict or "There is no verdict, because the history cannot be replayed well enough.", "bold"),
    )


def _heat(found: Preview) -> list[RenderableType]:
    rows, most = table("", "HOT NODE-HOURS", ">", ">HOTTEST", ">WAITED", ">MOVED"), 0.0
    for heat in arms(found).values():
        most = max(most, heat.hot_node_hours)
    for name, heat in arms(found).items():
        counts = ("-", "-") if heat is found.actual else (f"{heat.pods_waited:,}", f"{heat.pods_moved:,}")
        drawn = bar(heat.hot_node_hours / (most or 1), width=24, style="red")
        rows.add_row(name, drawn, quantity(heat.hot_node_hours, "cpu"), f"{heat.hottest:.0%}", *counts)
    return ["", line("How hot was it?", "bold"), rows] if rows.row_count else []


def _nodes(found: Preview, limit: int) -> list[RenderableType]:
    counts, rows = found.nodes, table("POOL", ">NOW", ">NEEDED", ">WITH RIGHT REQUESTS")
    if counts.needed is None:
        return []
    pools = list(counts.pools.items())[: limit or None]
    shown: list[tuple[str, NodeCount]] = [*pools, ("all", counts)] if len(counts.pools) > 1 else pools
    for name, pool in shown:
        needed = ("none is enough" if n is None else f"{n:,}" for n in (pool.needed, pool.needed_with_right_requests))
        rows.add_row(line(name), f"{pool.now:,}", *needed)
    if counts.saving is not None:
        rows.add_row("saving", "", f"{counts.saving:,.10g}", f"{counts.saving_with_right_requests:,.10g}")
    return ["", line("How many nodes are needed?", "bold"), rows, *rest(len(pools), len(counts.pools), "pools")]


def _requests(found: Preview, limit: int) -> list[RenderableType]:
    rows = table("WORKLOAD", "", ">PODS", ">REQUEST", ">SET TO", ">WOULD FREE")
    for each in found.requests[: limit or None]:
        amounts = (request(amount, each.resource) for amount in (each.requested, each.suggested))
        rows.add_row(
            line(each.workload), each.resource, f"{each.pods:,.3g}", *amounts, quantity(each.at_stake, each.resource)
        )
    more = rest(rows.row_count, len(found.requests), "requests")
    return ["", line("Which requests are most wrong?", "bold"), rows, *more] if found.requests else []


def _fidelity(quality: ReplayQuality) -> str:
    return (
        f"A replay of the real placements is {'within' if quality.good else 'off by'} {100 * quality.cpu_error:.1f} "
        f"points of the real CPU and {100 * quality.memory_error:.1f} of memory, on average. "
        f"{quality.pods_measured:.0%} of the pods' time is measured, and {quality.unaccounted_cpu:.0%} of the CPU in "
        "use is no pod's."
    )
