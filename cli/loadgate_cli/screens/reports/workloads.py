"""`top workloads`: two lines for each."""

from rich.console import Group, RenderableType

from loadgate_cli.screens.parts import line, quantity, rest, stack, table
from loadgate_scheduler.reports.workloads import TopWorkloads


def workloads_screen(top: TopWorkloads, limit: int) -> RenderableType:
    if not top.workloads:
        return line("No pods found; check -n, -l and --context.")
    rows, shown = (
        table("WORKLOAD", ">PODS", "", ">REQUEST", ">USE", "SIZE", ">WOULD FREE"),
        top.workloads[: limit or None],
    )
    for column in rows.columns[1:]:
        column.no_wrap = True
    for each in shown:
        uses = (("cpu", each.cpu), ("memory", each.memory))
        rows.add_row(
            line(each.workload),
            f"{each.pods:,}",
            stack([resource for resource, _ in uses]),
            stack([quantity(use.requested, resource) for resource, use in uses]),
            stack([quantity(use.used, resource) for resource, use in uses]),
            stack([use.kind for _, use in uses]),
            stack(
                [quantity(None if use.used is None else use.freeable - use.short, resource) for resource, use in uses]
            ),
        )
    free, short = (
        f"{quantity(a['cpu'], 'cpu')} cores and {quantity(a['memory'], 'memory')}" for a in (top.freeable, top.short)
    )
    return Group(
        rows,
        *rest(len(shown), len(top.workloads), "workloads"),
        line("Figures are for all pods together. Use is typical, so leave room for peaks.", "dim"),
        line(f"Right requests would free {free}. Workloads that request too little lack {short}.", "bold"),
    )
