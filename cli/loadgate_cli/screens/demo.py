"""`demo`: both placements side by side."""

from statistics import pstdev

from rich.console import Group, RenderableType
from rich.text import Text

from loadgate_cli.screens.parts import bar, line, table
from loadgate_lab.demo import BACKGROUND, POD_CPU, PODS, Demo


def demo_screen(demo: Demo) -> RenderableType:
    rows = table("NODE", ">BEFORE", "STOCK SCHEDULER", ">CPU", ">PODS", "WITH LOADGATE", ">CPU", ">PODS")
    rows.padding = (0, 0, 0, 1)
    for name, before in BACKGROUND.items():
        cells: list[str | Text] = []
        for placement in (demo.stock, demo.loadgate):
            cpu = placement.cpu[name]
            style = "red" if cpu > demo.threshold else "green"
            cells += [bar(cpu, mark=demo.threshold, width=20, style=style), f"{cpu:.0%}", f"+{placement.pods[name]}"]
        rows.add_row(name, f"{before:.0%}", *cells)
    stock, ours = (pstdev(placement.cpu.values()) * 100 for placement in (demo.stock, demo.loadgate))
    return Group(
        "",
        line(f"The same {PODS} pods of {POD_CPU} on the same nodes; the threshold is {demo.threshold:.0%} CPU", "bold"),
        rows,
        line(f"Standard deviation of CPU: {stock:.0f} points stock, {ours:.0f} with loadgate."),
        "",
        line(f"The annotations of {demo.hot_node}", "bold"),
        *(line(f'  {key}: "{text}"') for key, text in demo.annotations.items()),
        "",
        line(f"The event of a pod that insists on {demo.hot_node}", "bold"),
        line(f"  {demo.event.partition(' preemption:')[0].removesuffix(' no new claims to deallocate,')}"),
        "",
        line("Real: etcd, kube-apiserver, kube-scheduler, Prometheus, annotator, extender.", "dim"),
        line("Synthetic: the nodes and their load. No container runs; minutes take seconds.", "dim"),
    )
