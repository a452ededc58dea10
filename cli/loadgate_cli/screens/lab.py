"""Draws `demo` and `simulate`, each with the stock scheduler beside loadgate."""

from statistics import pstdev

from rich.console import Group, RenderableType
from rich.text import Text

from loadgate_cli.screens.parts import bar, line, table
from loadgate_lab.demo import REPLICAS, REQUEST, SHAPES, USE, Demo
from loadgate_lab.simulation.comparison import LABELS, Comparison, Figures, Scenario


def demo_screen(demo: Demo) -> RenderableType:
    rows = table("NODE", ">OTHER", "STOCK SCHEDULER", ">CPU", ">PODS", "WITH LOADGATE", ">CPU", ">PODS")
    rows.padding = (0, 0, 0, 1)
    for index, shape in enumerate(SHAPES):
        cells: list[str | Text] = []
        for placement in (demo.stock, demo.loadgate):
            cpu = placement.cpu[index]
            style = "red" if cpu > demo.threshold else "green"
            cells += [bar(cpu, mark=demo.threshold, width=20, style=style), f"{cpu:.0%}", str(placement.pods[index])]
        rows.add_row(str(index + 1), f"{shape.own_cpu:.0%}", *cells)
    stock, ours, first = (pstdev(cpu) * 100 for cpu in (demo.stock.cpu, demo.loadgate.cpu, demo.loadgate.first_cpu))
    return Group(
        "",
        line(f"After a rolling update of {REPLICAS} replicas that request {REQUEST:g} CPU and use {USE:g}", "bold"),
        rows,
        line(f"OTHER is load that no pod accounts for. The threshold is {demo.threshold:.0%}.", "dim"),
        line(f"Standard deviation of CPU: {stock:.0f} points stock, {ours:.0f} with loadgate."),
        line(f"It was {first:.0f} before loadgate had learned that a replica uses {demo.learned_cpu:.2g} CPU."),
        "",
        line(f"The annotations of {demo.hot_node}", "bold"),
        *(line(f'  {key}: "{text}"') for key, text in demo.annotations.items()),
        "",
        line(f"The event of a pod that insists on {demo.hot_node}", "bold"),
        line(f"  {demo.event.partition(' preemption:')[0].removesuffix(' no new claims to deallocate,')}"),
        "",
        line(f"Then other work takes {demo.relief.node} to {demo.relief.before:.0%} CPU, and nothing rolls", "bold"),
        *(line(f"  {event}") for event in demo.relief.events),
        line(f"  It is at {demo.relief.after:.0%} now. Under the stock scheduler it would have stayed hot."),
        "",
        line("Real: the control plane with its controllers, Prometheus and loadgate.", "dim"),
        line("Synthetic: the nodes and their load. No container runs; minutes take seconds.", "dim"),
    )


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
