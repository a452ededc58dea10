"""What relief has to ask the cluster before it moves a pod. The mover and `loadgate moves` both ask through this."""

from collections.abc import Callable, Iterable

from loadgate_cluster.api.client import Cluster
from loadgate_cluster.api.evictions import vet
from loadgate_cluster.api.statuses import ExtenderStatus
from loadgate_policies.model.pods import Pod
from loadgate_policies.relief.planner import Replacement

# Each pod takes five requests. A plan asks about this many more than it may move, and leaves the rest to the next.
_SPARE_QUESTIONS = 20
# A running scheduler has looked at a pod by the time that it is this old.
_SEEN_WITHIN = 30.0


def why_unwell(scheduler: str, extender: ExtenderStatus | None, pending: Iterable[Pod], now: float) -> str | None:
    """Return why the scheduler or its extender cannot be relied on to place a replacement."""
    if extender is None or not extender.is_live(now):
        return "the extender is not running"
    if extender.bypassed:
        return "the scheduler places pods without asking the extender"
    unseen = (pod for pod in pending if pod.scheduler == scheduler and not (pod.pending_message or pod.gated))
    if any(now - (pod.created or now) > _SEEN_WITHIN for pod in unseen):
        return f"the scheduler {scheduler} is not placing pods"
    return None


class Vetting:
    """Asks about the pods that plans choose, at a bounded rate. A refusal stands for the pod's siblings too."""

    def __init__(self, cluster: Cluster, scheduler: str) -> None:
        self._cluster, self._scheduler = cluster, scheduler
        self.dry_runs = True
        self._refusals: dict[str, tuple[str, float]] = {}  # by `Pod.siblings`: the reason, and until when it stands

    def for_a_plan(self, max_moves: int, refusals_last: float) -> Callable[[Pod], Replacement | str]:
        now, questions = self._cluster.clock.monotonic(), iter(range(max_moves + _SPARE_QUESTIONS))
        self._refusals = {key: refusal for key, refusal in self._refusals.items() if refusal[1] > now}

        def ask(pod: Pod) -> Replacement | str:
            if pod.siblings in self._refusals:
                return self._refusals[pod.siblings][0]
            if next(questions, None) is None:
                return "it has yet to be checked with the API server"
            if isinstance(answer := vet(self._cluster, self._scheduler, pod, dry_runs=self.dry_runs), str):
                self.refuse(pod.siblings, answer, refusals_last)
            return answer

        return ask

    def refuse(self, siblings: str, reason: str, seconds: float) -> None:
        self._refusals[siblings] = reason, self._cluster.clock.monotonic() + seconds
