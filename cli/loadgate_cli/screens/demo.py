"""Draws `demo`, with the stock scheduler beside loadgate."""

from statistics import pstdev

from rich.console import Group, RenderableType
from rich.text import Text

from loadgate_cli.screens.parts import bar, line, table
from loadgate_lab.demo import REPLICAS, REQUEST, SHAPES, USE, Demo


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
