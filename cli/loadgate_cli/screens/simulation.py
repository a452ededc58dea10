"""Draws `simulate`, with the stock scheduler beside loadgate."""

from rich.console import Group, RenderableType

from loadgate_cli.screens.parts import line, table
from loadgate_lab.simulation.comparison import LABELS, Comparison, Figures, Scenario


def _all_replicas_together(scenario: Scenario) -> str:
    def shares(found: Figures) -> str:
        in_one_zone = "" if found.in_one_zone is None else f", {found.in_one_zone:.1%} in one zone"
        return f"{found.scheduler} {found.on_one_node:.1%} on one node{in_one_zone}"

    compared = (found for found in scenario.schedulers if found.scheduler in ("stock", "loadgate"))
    return f"Deployments with all replicas together: {'; '.join(map(shares, compared))}."


def _relief(scenario: Scenario) -> str:
    compared = (
        found for found in scenario.schedulers if found.scheduler in ("stock", "descheduler", "loadgate", "relief")
    )
    said = (f"{found.scheduler} {found.cpu_excess:,.0f} and {found.evictions:,.0f}" for found in compared)
    return f"CPU above the threshold, in point-minutes, and evictions: {'; '.join(said)}."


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
        parts.append(line(_all_replicas_together(scenario)))
        parts += [line(_relief(scenario))] if settings.relief else []
    legend = "SD: standard deviation across nodes, in points. HOT: node-minutes above 80%. WAITING: pod-minutes."
    legend += " SIBLING: replicas that share a node with another."
    return Group(*parts, "", line(legend, "dim"))
