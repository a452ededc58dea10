"""`capacity`: clusters by real headroom."""

from rich.console import Group, RenderableType

from loadgate_cli.screens.parts import line, table
from loadgate_scheduler.reports.capacity import Capacity, ClusterCapacity


def _remarks(cluster: ClusterCapacity) -> list[str]:
    remarks = [f"{count:,} excluded ({cause})" for cause, count in cluster.excluded_nodes.items()]
    remarks += [f"{cluster.hot_nodes:,} hot"] if cluster.hot_nodes else []
    remarks += [f"{cluster.unknown_nodes:,} of unknown load, counted by requests"] if cluster.unknown_nodes else []
    lines = [f"of {cluster.nodes:,} nodes, {', '.join(remarks)}"] if remarks else []
    lines += [f"the pod is of the class {cluster.pod_class}"] if cluster.pod_class else []
    if cluster.other_scheduler:
        lines.append(f"until it is routed, the pod goes to {cluster.other_scheduler}, which places by requests alone")
    lines += ["shadow mode refuses no node"] * cluster.shadow + [f"not checked: {text}" for text in cluster.unchecked]
    return lines + ([f"the pod is exempt because {cluster.exempt}"] if cluster.exempt else [])


def capacity_screen(capacity: Capacity) -> RenderableType:
    proposing = capacity.unplaced is not None
    rows = table("CLUSTER", ">FIT", ">UNDER THRESHOLDS", ">BY REQUESTS ALONE", *[">PROPOSED"] * proposing)
    notes = []
    for cluster in capacity.clusters:
        counts = [cluster.replicas, cluster.under_thresholds, cluster.by_requests, *[cluster.proposed] * proposing]
        rows.add_row(line(cluster.context), *("-" if cluster.error else f"{count:,}" for count in counts))
        notes += [line(f"{cluster.context}: {remark}") for remark in _remarks(cluster)]
        notes += [line(f"{cluster.context}: not counted: {cluster.error}", "red")] if cluster.error else []
    size = f"{capacity.cpu:g} CPU, {capacity.memory / 2**20:,.0f} MiB"
    verdict = f"{capacity.replicas:,} more replicas of {capacity.workload} ({size}) fit."
    if capacity.unplaced:
        verdict += f" That is {capacity.unplaced:,} short."
    asked = f" This pod has: {', '.join(capacity.left_out)}." if capacity.left_out else ""
    return Group(
        rows,
        "",
        *notes,
        line("FIT is what would be placed now; a node's last replica may cross a threshold.", "dim"),
        line(
            "Left out: pod affinity, topology spread, volumes, host ports, quotas, preemption, "
            f"and how much is free of resources other than CPU and memory.{asked}",
            "yellow" if asked else "dim",
        ),
        line(verdict, "bold"),
    )
