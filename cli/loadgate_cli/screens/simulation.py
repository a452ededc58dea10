"""`simulate`: a table for each request ratio."""

from rich.console import Group, RenderableType

from loadgate_cli.screens.parts import line, table
from loadgate_lab.simulation.comparison import LABELS, Comparison


def simulation_screen(comparison: Comparison) -> RenderableType:
    settings = comparison.settings
    parts: list[RenderableType] = [
        line(f"{settings.nodes:,} nodes for {settings.hours} h; means over {len(settings.seeds)} seeds."),
        *(line(f"note: {note}", "yellow") for note in comparison.notes),
    ]
    for scenario in comparison.scenarios:
        rows = table("SCHEDULER", ">CPU", ">CPU SD", ">HOT", ">MEM", ">MEM SD", ">HOT", ">WAITING", ">SIBLING")
        rows.padding = (0, 0, 0, 1)
        for found in scenario.schedulers:
            rows.add_row(
                LABELS[found.scheduler],
                f"{found.cpu_mean:.0%}",
                f"{found.cpu_deviation * 100:.2f}",
                f"{found.cpu_hot_node_minutes:,.1f}",
                f"{found.memory_mean:.0%}",
                f"{found.memory_deviation * 100:.2f}",
                f"{found.memory_hot_node_minutes:,.1f}",
                f"{found.waiting_pod_minutes:,.1f}",
                f"{found.beside_sibling:.1%}",
                style="bold" if found.scheduler == "loadgate" else "",
            )
        parts += ["", line(f"Requests around {scenario.request_ratio:g} × true use", "bold"), rows]
    legend = "SD: standard deviation across nodes, in points. HOT: node-minutes above 80%. WAITING: pod-minutes."
    legend += " SIBLING: replicas that share a node with another."
    return Group(*parts, "", line(legend, "dim"))
