"""Says where the nodes were hot and when: by pool, by node and by workload."""

import math
from collections import Counter

import numpy as np

from loadgate_policies.load.columns import Floats, Mask
from loadgate_policies.model.nodes import POOL_LABELS
from loadgate_policies.replay.history import History
from loadgate_reports.nodes import Report

_MOSTLY = 0.8
_MOST_LISTED = 100


class PoolEntry(Report, kw_only=True):
    """An entry for the policy's `pools`."""

    name: str
    node_selector: dict[str, str]
    thresholds: dict[str, str]


class HotPool(Report, kw_only=True):
    name: str
    hot_node_hours: float
    by_hour_of_day: list[float]  # the hot node-hours in each hour of the day, in UTC
    hot_nodes_by_step: list[int]
    batch_share: float  # of what pods used on its hot nodes
    entry: PoolEntry | None  # the one that would allow the heat, if batch work caused it


class HotNode(Report, kw_only=True):
    name: str
    pool: str
    hot_node_hours: float


class HotWorkload(Report, kw_only=True):
    workload: str
    share: float  # of what pods used on hot nodes


class Where(Report, kw_only=True):
    """Each list has the most heat first."""

    pools: list[HotPool]
    nodes: list[HotNode]
    workloads: list[HotWorkload]


def hours_of(history: History, steps: float) -> float:
    return float(f"{steps * history.step / 3600:.4g}")


def where_it_was_hot(history: History) -> Where:
    over = history.over_thresholds(history.readings)
    hot_steps, blame = over.any(axis=2).sum(axis=0), _use_on_hot_nodes(history, over)
    by_workload = Counter[str]()
    for pod in np.flatnonzero(blame).tolist():
        by_workload[str(history.pods[pod].workload)] += blame[pod] / blame.sum()
    hottest = [row for row in np.argsort(-hot_steps, kind="stable")[:_MOST_LISTED].tolist() if hot_steps[row]]
    pools = [_hot_pool(history, name, over, blame) for name in np.unique(history.pools[hot_steps > 0]).tolist()]
    return Where(
        pools=sorted(pools, key=lambda pool: -pool.hot_node_hours),
        nodes=[
            HotNode(
                name=history.nodes[row].name,
                pool=str(history.pools[row]),
                hot_node_hours=hours_of(history, hot_steps[row]),
            )
            for row in hottest
        ],
        workloads=[
            HotWorkload(workload=name, share=round(float(share), 3))
            for name, share in by_workload.most_common(_MOST_LISTED)
        ],
    )


def _use_on_hot_nodes(history: History, over: Mask) -> Floats:
    """Add up each pod's share of its node, over the steps at which that node was hot on that resource."""
    total = np.zeros(len(history.pods))
    for step, column in zip(*np.nonzero(over.any(axis=1)), strict=True):
        pods, amounts = history.use[step][column]
        nodes = history.ran_on[pods]
        total[pods] += amounts / history.capacity[nodes, column] * over[step, nodes, column]
    return total


def _hot_pool(history: History, name: str, over: Mask, blame: Floats) -> HotPool:
    rows = np.flatnonzero(history.pools == name)
    by_step, pods = over[:, rows].any(axis=2).sum(axis=1), np.flatnonzero(np.isin(history.ran_on, rows) & (blame > 0))
    batch_share = sum(blame[pod] for pod in pods.tolist() if history.pods[pod].batch) / (blame[pods].sum() or 1)
    by_hour = np.bincount((history.times // 3600 % 24).astype(int), by_step, 24)
    # Memory that runs out kills pods, so no higher threshold is suggested for it.
    is_meant = batch_share >= _MOSTLY and over[:, rows, 0].any()
    return HotPool(
        name=name,
        hot_node_hours=hours_of(history, by_step.sum()),
        by_hour_of_day=[hours_of(history, steps) for steps in by_hour],
        hot_nodes_by_step=by_step.tolist(),
        batch_share=round(float(batch_share), 3),
        entry=_entry(history, name, rows.tolist()) if is_meant else None,
    )


def _entry(history: History, name: str, rows: list[int]) -> PoolEntry | None:
    """Return an entry that selects just these nodes, or None if the policy has one or no label tells them apart."""
    labels = history.nodes[rows[0]].labels
    keys = [key for key in POOL_LABELS if key in labels][:1] or [key for key in history.telling_labels if key in labels]
    selector = {key: labels[key] for key in keys}
    selected = [row for row, node in enumerate(history.nodes) if selector.items() <= node.labels.items()]
    if not selector or selected != rows or history.policy.pool_of(labels):
        return None
    threshold = min(100, 5 * math.ceil(20 * np.nanmax(history.readings[:, rows, 0]) + 0.5))
    plain_name = "".join(each if each.isalnum() else "-" for each in name.rpartition("=")[2].lower()).strip("-")
    return PoolEntry(
        name=plain_name or "batch", node_selector=selector, thresholds={history.metrics["cpu"]: f"{threshold}%"}
    )
