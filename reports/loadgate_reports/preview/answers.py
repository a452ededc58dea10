"""Works out how hot the nodes were, and how hot they would have been, and puts all of `preview`'s answers together.

The names of the reports' fields are the keys of the JSON output.
"""

import signal
from collections.abc import Iterable
from multiprocessing import Pipe, Process
from multiprocessing.connection import Connection
from multiprocessing.pool import ThreadPool

import numpy as np

from loadgate_annotator.sources.prometheus import Prometheus
from loadgate_cluster.state import ClusterState
from loadgate_policies.errors import Failure
from loadgate_policies.load.columns import Floats
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.model.readings import format_time
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import Relief
from loadgate_policies.relief.bounds import settings_of
from loadgate_policies.replay.history import History, fidelity_of
from loadgate_policies.replay.loop import replay
from loadgate_policies.replay.node_counts import count_nodes
from loadgate_policies.replay.past_cluster import PastCluster
from loadgate_policies.replay.services import Loadgate
from loadgate_reports.nodes import Report
from loadgate_reports.preview.checks import unexplained_readings
from loadgate_reports.preview.gathering import Gathered, for_this_cluster, gather
from loadgate_reports.preview.heat import Where, hours_of, where_it_was_hot
from loadgate_reports.preview.node_counts import NodeCounts, node_counts
from loadgate_reports.ranges import Progress
from loadgate_reports.requests.answers import AllAdvice, Question, WorkloadRequests, advise_all

_HARDLY_HOT = 0.005  # of node-time
_LITTLE_GAIN = 0.2  # of the hot node-hours
_WHAT_IS_MISSING = {
    "node-exporter": "nothing is known of the nodes' load",
    "cAdvisor": "nothing is known of what pods use",
    "kube-state-metrics": "only the pods that are running now are known",
}


class Heat(Report, kw_only=True):
    """How hot the nodes were, in reality or in one replay."""

    hot_node_hours: float
    hottest: float  # the highest reading of CPU, or of memory if the policy has no CPU
    hottest_node: str
    hottest_memory: float | None
    pods_waited: int
    pods_moved: int
    hottest_by_step: list[float | None]


class WrongRequest(Report, kw_only=True):
    """One of the changes that `requests` advises."""

    workload: str
    container: str
    resource: Resource
    pods: float
    requested: float  # by the container, in cores or bytes
    suggested: float
    at_stake: float  # what that would free over all the pods; negative if they request too little
    changes_hpa: bool  # If so, the request must not be set without that change.


class ReplayQuality(Report, kw_only=True):
    good: bool
    cpu_error: float
    memory_error: float
    pods_measured: float
    unaccounted_cpu: float


class Preview(Report, kw_only=True):
    start: str
    end: str
    step_seconds: int
    pods: int
    threshold: float | None  # of the metric in `hottest`
    verdict: str | None = None
    fidelity: ReplayQuality | None = None
    actual: Heat | None = None
    loadgate: Heat | None = None
    relief: Heat | None = None
    where: Where | None = None
    nodes: NodeCounts
    requests: list[WrongRequest]
    missing: list[str]  # exporters
    doubts: list[str]  # where the history differs from what is known
    notes: list[str]


def preview(
    state: ClusterState,
    prometheus: Prometheus,
    policy: Policy,
    since: float,
    node_price: float | None,
    progress: Progress,
) -> Preview:
    nodes, live = state.nodes.listed(), state.bound_pods.listed()
    policy = for_this_cluster(prometheus, policy, nodes)
    with ThreadPool(1) as pool:
        asked = state.cluster, prometheus, policy, nodes, live, Question(since), lambda *_: None
        answer, gathered = pool.apply_async(advise_all, asked), gather(state, prometheus, policy, since, progress)
        try:
            advice: AllAdvice | None = answer.get()
        except Failure as error:
            advice = None
            gathered.notes.append(f"the requests to set are left out: {error}")
    return _answers(gathered, advice, node_price, progress)


def why_no_figures(gathered: Gathered) -> list[str]:
    """Return why the history can be neither replayed nor counted, if it cannot."""
    reasons = [f"Prometheus has no series of {name}" for name in gathered.missing]
    reasons += gathered.doubts_of_nodes + gathered.doubts_of_pods
    return reasons or list(filter(None, [unexplained_readings(fidelity_of(gathered.history))]))


def _answers(gathered: Gathered, advice: AllAdvice | None, node_price: float | None, progress: Progress) -> Preview:
    """Return the answers, leaving out those for which the history is too incomplete or too inexact."""
    history, missing = gathered.history, gathered.missing
    threshold = history.policy.metrics[next(iter(history.metrics.values()))].threshold
    found = Preview(
        start=format_time(history.times[0]),
        end=format_time(history.times[-1]),
        step_seconds=round(history.step),
        pods=len(history.pods),
        threshold=None if threshold is None else float(threshold),
        nodes=node_counts(history, []),
        requests=[],
        missing=missing,
        doubts=gathered.doubts_of_nodes + gathered.doubts_of_pods,
        notes=[f"Prometheus has no series of {name}, so {_WHAT_IS_MISSING[name]}" for name in missing] + gathered.notes,
    )
    if control_plane := int((~history.gone).sum()) - found.nodes.now:
        found.notes.append(f"control-plane nodes are left out of the counts: {control_plane:,}")
    if advice and advice.is_too_new:
        found.notes.append("no requests are advised on under a day of history")
    if "node-exporter" not in missing and not gathered.doubts_of_nodes:
        found.actual, found.where = _heat(history, history.readings), where_it_was_hot(history)
    if not missing and found.actual:
        found.fidelity = _quality(history, found.doubts)
    if found.doubts and found.where:
        found.where.workloads = []
    if advice and not found.doubts:
        here = {str(pod.owner) for pod in history.pods}
        found.requests = wrong_requests(each for each in advice.workloads if each.workload in here)
    if missing or found.doubts or found.actual is None:
        return found
    found.loadgate, found.relief = _both_replays(history, progress)
    progress("Counting nodes", 0.0)
    pools = count_nodes(history, advice.requests_for(history.pods) if advice else history.requests)
    found.nodes = node_counts(history, pools, node_price, knows_right_requests=bool(advice and not advice.is_too_new))
    node_hours = history.has_reading.sum() * history.step / 3600
    found.verdict = _verdict(found.actual, found.loadgate, found.relief, node_hours)
    return found


def _both_replays(history: History, progress: Progress) -> tuple[Heat, Heat]:
    """Replay without relief and with it. The second runs in another process, since each may take minutes."""
    answers, to_answer = Pipe(duplex=False)
    other = Process(target=_send_replay_with_relief, args=(history, to_answer), daemon=True)
    other.start()
    to_answer.close()
    try:
        placed = _replayed(history, None, progress)
        progress("Replaying with relief", 1.0)
        return placed, answers.recv() if placed.hot_node_hours else placed
    finally:
        other.kill()


def _send_replay_with_relief(history: History, to_answer: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches both processes, and the first ends this one.
    to_answer.send(_replayed(history, settings_of(history.policy), lambda *_: None))


def _replayed(history: History, relief: Relief | None, progress: Progress) -> Heat:
    """Return how hot the nodes would have been under loadgate."""
    cluster = PastCluster(history)
    for step in replay(Loadgate(cluster, history.policy.model_copy(update={"relief": relief}))):
        progress("Replaying", (step + 1) / len(history.times))
    return _heat(history, cluster.loads, len(cluster.waited), len(cluster.evictions))


def _quality(history: History, doubts: list[str]) -> ReplayQuality:
    """Say how well the pods explain the readings, and add to the doubts if they do not."""
    fidelity = fidelity_of(history)
    doubts += filter(None, [unexplained_readings(fidelity)])
    return ReplayQuality(
        good=not doubts,
        cpu_error=round(fidelity.error[0], 4),
        memory_error=round(fidelity.error[1], 4),
        pods_measured=round(fidelity.measured, 4),
        unaccounted_cpu=round(fidelity.unaccounted, 4),
    )


def _heat(history: History, loads: Floats, waited: int = 0, moved: int = 0) -> Heat:
    known = np.nan_to_num(loads, nan=-1).round(4)
    first = known[..., RESOURCES.index(next(iter(history.metrics)))]
    return Heat(
        hot_node_hours=hours_of(history, history.over_thresholds(loads).any(axis=2).sum()),
        hottest=float(first.max()),
        hottest_node=history.nodes[first.max(axis=0).argmax()].name,
        hottest_memory=float(known[..., 1].max()) if known[..., 1].max() >= 0 else None,
        pods_waited=waited,
        pods_moved=moved,
        hottest_by_step=[value if value >= 0 else None for value in first.max(axis=1).tolist()],
    )


def _verdict(actual: Heat, placed: Heat, relieved: Heat, node_hours: float) -> str:
    if actual.hot_node_hours <= _HARDLY_HOT * node_hours:
        return "There is little to gain: nodes were hardly ever hot."
    cut, cut_with_relief = (1 - each.hot_node_hours / actual.hot_node_hours for each in (placed, relieved))
    if max(cut, cut_with_relief) < _LITTLE_GAIN:
        return "There is little to gain: other placements would not have cooled the hot nodes."
    if cut < _LITTLE_GAIN:
        return f"Placement alone gains little, but relief would have cut the hot node-hours by {cut_with_relief:.0%}."
    return f"loadgate would have cut the hot node-hours by {cut:.0%}, or by {cut_with_relief:.0%} with relief."


def wrong_requests(workloads: Iterable[WorkloadRequests]) -> list[WrongRequest]:
    return [
        WrongRequest(
            workload=each.workload,
            container=container.name,
            resource=resource,
            pods=each.pods,
            requested=request.requested,
            suggested=request.suggested or 0,
            at_stake=round(each.pods * (request.requested - (request.suggested or 0)), 3),
            changes_hpa=bool(each.hpas),
        )
        for each in workloads
        for container, resource in each.changes
        for request in [container.of(resource)]
    ]
