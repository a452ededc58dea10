"""The whole report of `requests`: the advice, the nodes that it would need, and a replay on those."""

import numpy as np

from loadgate_annotator.sources.prometheus import Prometheus
from loadgate_cluster.state import ClusterState
from loadgate_policies.errors import Failure
from loadgate_policies.load.columns import Floats, Mask
from loadgate_policies.model.readings import format_time
from loadgate_policies.policy.schema import Policy
from loadgate_policies.relief.bounds import settings_of
from loadgate_policies.replay.history import History
from loadgate_policies.replay.kube_scheduler import KubeScheduler
from loadgate_policies.replay.loop import replay
from loadgate_policies.replay.node_counts import PoolCount, count_nodes
from loadgate_policies.replay.past_cluster import SmallerCluster
from loadgate_policies.replay.services import Loadgate
from loadgate_policies.requests.values import DAY
from loadgate_reports.nodes import Report
from loadgate_reports.preview.answers import why_no_figures
from loadgate_reports.preview.gathering import for_this_cluster, gather
from loadgate_reports.preview.node_counts import NodeCounts, node_counts
from loadgate_reports.ranges import Progress, Span
from loadgate_reports.requests.answers import AllAdvice, Question, Totals, WorkloadRequests, advise_all
from loadgate_reports.series import CONTAINERS, Reader

_HOUR = 3600
_AS_BUSY = 0.95
_RUNS_HOT = 0.005  # of node-time


class Replayed(Report, kw_only=True):
    hot_share: float  # of node-time
    pods_without_room: int


class WithOneNodeLost(Report, kw_only=True):
    """The busiest day, replayed with the new requests on the nodes that they need, less one of those."""

    start: str
    end: str
    nodes: int
    stock: Replayed
    relief: Replayed  # under loadgate with relief
    warning: str | None


class Requests(Report, kw_only=True):
    start: str
    end: str
    workloads: list[WorkloadRequests]
    namespaces: dict[str, Totals]
    pools: dict[str, Totals]
    nodes: NodeCounts | None = None
    replay: WithOneNodeLost | None = None
    patches: list[str] | None = None  # the files that were written
    notes: list[str]


def requests_report(
    state: ClusterState, prometheus: Prometheus, policy: Policy, question: Question, progress: Progress
) -> Requests:
    nodes, live = state.nodes.listed(), state.bound_pods.listed()
    policy = for_this_cluster(prometheus, policy, nodes)
    advice = advise_all(state.cluster, prometheus, policy, nodes, live, question, progress)
    start, end = format_time(advice.span.start), format_time(advice.span.end)
    found = Requests(
        start=start,
        end=end,
        workloads=advice.workloads,
        namespaces=advice.namespaces,
        pools=advice.pools,
        notes=advice.notes,
    )
    if any(each.changes for each in advice.workloads):
        try:
            until = _end_of_busiest_day(Reader(prometheus.query_range, policy, advice.span, progress, len(live)))
            gathered = gather(state, prometheus, policy, DAY, progress, until=until)
            if reasons := why_no_figures(gathered):
                raise Failure("; ".join(reasons))
        except Failure as error:
            found.notes.append(f"the nodes are not counted, and the new requests are not replayed: {error}")
        else:
            _add_nodes(found, gathered.history, advice, progress)
    return found


def _end_of_busiest_day(reader: Reader) -> int | None:
    """Return None if the last day was about as busy as any."""
    start, end, _ = reader.span
    hours = Span(-(-start // _HOUR) * _HOUR, end // _HOUR * _HOUR, _HOUR)
    query = f"sum(rate(container_cpu_usage_seconds_total{CONTAINERS}[1h]))"
    use = [
        pair
        for piece in reader.hourly("which day was busiest", query, hours)
        for pair in zip(piece.values, piece.times, strict=True)
    ]
    most, moment = max(use, default=(0, end))
    if any(cores >= _AS_BUSY * most and time > end - DAY for cores, time in use):
        return None
    return int(min(end, max(start + DAY, moment + DAY / 2)))


def _add_nodes(found: Requests, history: History, advice: AllAdvice, progress: Progress) -> None:
    progress("Counting nodes", 0.0)
    pools = count_nodes(history, requests := advice.requests_for(history.pods))
    found.nodes = node_counts(history, pools)
    if growing := [pool.name for pool in pools if _must_grow(pool)]:
        found.notes.append(f"the new requests are not replayed, because they need more nodes in {', '.join(growing)}")
        return
    kept = np.array([node.is_control_plane for node in history.nodes]) & ~history.gone
    kept[[row for pool in pools for row in pool.with_right_requests.nodes]] = True
    if (lost := _largest_that_could_fail(history, pools)) is not None:
        kept[lost] = False
    stock, relief = (_replayed(history, requests, kept, progress, with_loadgate=each) for each in (False, True))
    found.replay = WithOneNodeLost(
        start=format_time(history.times[0]),
        end=format_time(history.times[-1]),
        nodes=int(kept.sum()),
        stock=stock,
        relief=relief,
        warning=_warning(stock, relief),
    )


def _must_grow(pool: PoolCount) -> bool:
    return len(set(pool.with_right_requests.nodes)) < len(pool.with_right_requests.nodes)


def _largest_that_could_fail(history: History, pools: list[PoolCount]) -> int | None:
    """Return the largest node of the pool that needs the most cores, unless that pool has no other."""
    counts = (pool.with_right_requests.nodes for pool in pools)
    rows = max(counts, key=lambda each: history.capacity[each, 0].sum(), default=[])
    return max(reversed(rows), key=lambda row: history.capacity[row, 0]) if len(rows) > 1 else None


def _replayed(history: History, requests: Floats, kept: Mask, progress: Progress, *, with_loadgate: bool) -> Replayed:
    cluster, policy = SmallerCluster(history, requests, kept), history.policy
    with_relief = policy.model_copy(update={"relief": settings_of(policy)})
    for step in replay(Loadgate(cluster, with_relief) if with_loadgate else KubeScheduler(cluster)):
        progress(
            f"Replaying under {'loadgate' if with_loadgate else 'the stock scheduler'}", (step + 1) / len(history.times)
        )
    is_hot = history.over_thresholds(cluster.loads)[:, kept].any(axis=2)
    return Replayed(hot_share=round(float(is_hot.mean()), 4), pods_without_room=len(cluster.without_room))


def _warning(stock: Replayed, relief: Replayed) -> str | None:
    if min(stock.pods_without_room, relief.pods_without_room):
        return "Some pods would find no room on so few nodes. Keep more than the count."
    if relief.hot_share > _RUNS_HOT:
        return "So few nodes would run hot. Keep more than the count."
    return "So few nodes would run hot without loadgate and relief." if stock.hot_share > _RUNS_HOT else None
