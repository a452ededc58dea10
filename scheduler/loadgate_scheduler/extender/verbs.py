"""filter, prioritize and preempt: request bytes in, reply out, from memory alone."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.api.decoding.constraints import decode_constrained
from loadgate_cluster.api.decoding.pods import decode_pod, to_pod
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.entry import Decision, Question
from loadgate_policies.placement.outright import BURST_GAP
from loadgate_policies.placement.ranking import CONTENDERS
from loadgate_policies.placement.refusing.ceilings import Victims
from loadgate_policies.placement.refusing.reasons import reasons_for
from loadgate_policies.upkeep.recalls.planning import Describe
from loadgate_scheduler.extender.cache import Cache
from loadgate_scheduler.extender.metrics import Metrics
from loadgate_scheduler.extender.prepared import Prepared, worth_preparing
from loadgate_scheduler.extender.protocol import Args, HostScore, PreemptArgs, pod_of

_args = msgspec.json.Decoder(Args)
_preempt_args = msgspec.json.Decoder(PreemptArgs)
_T = TypeVar("_T")


class Verbs:
    """A malformed request raises ValueError. Any other trouble gives the answer that changes nothing."""

    def __init__(self, cache: Cache, metrics: Metrics) -> None:
        self._cache, self._metrics = cache, metrics
        self._after_reply: Callable[[], None] | None = None
        self._prepared: Prepared | None = None
        self._last_placed, self._last_placed_at = "", -math.inf

    def filter(self, body: bytes) -> dict[str, Any]:
        args = _args.decode(body)
        pod, names = to_pod(args.pod), args.names()
        decision = self._guarded(partial(self._filter, pod, lambda: decode_constrained(pod_of(body)), names))
        offered = decision.offered if decision else names
        reply: dict[str, Any] = {
            "Nodes": None,
            "NodeNames": None,
            "FailedNodes": {},
            # Evicting a pod would not change our answer, and this key tells the scheduler so.
            "FailedAndUnresolvableNodes": self._reasons(pod, decision) if decision and decision.refused else {},
            "Error": "",
        }
        if args.node_names is not None:
            reply["NodeNames"] = offered
        elif args.nodes is not None:
            passed, items = set(offered), args.nodes.items or ()
            reply["Nodes"] = {"items": [item for name, item in zip(names, items, strict=True) if name in passed]}
        return reply

    def prioritize(self, body: bytes) -> list[HostScore]:
        args = _args.decode(body)
        pod, names = to_pod(args.pod), args.names()
        if decision := self._guarded(partial(self._prioritize, pod, names)):
            scores = decision.scores
        else:
            scores = dict.fromkeys(names, 0) if len(names) <= CONTENDERS else {}
        return list(map(HostScore, scores, scores.values()))

    def preempt(self, body: bytes) -> dict[str, Any]:
        args = _preempt_args.decode(body)
        pod, candidates = decode_pod(args.pod), args.candidates()
        victims = {name: [each.uid for each in found.pods] for name, found in candidates.items()}
        describe = partial(decode_constrained, args.pod)
        allowed = self._guarded(partial(self._preemptable, pod, describe, victims))
        names = candidates if allowed is None else allowed
        return {"NodeNameToMetaVictims": {name: candidates[name] for name in names}}

    def follow_up(self) -> None:
        """Call it after each reply, before the next request. It does what the scheduler need not wait for."""
        work, self._after_reply = self._after_reply, None
        if work:
            self._guarded(work)

    def _reasons(self, pod: Pod, decision: Decision) -> dict[str, str]:
        with self._cache.lock:
            return reasons_for(self._cache.view, pod, decision.refused, decision.ceilings, bool(decision.passed))

    def _guarded(self, answer: Callable[[], _T | None]) -> _T | None:
        """None when the answer must change nothing."""
        if not self._cache.nodes.synced.is_set():
            return None
        try:
            with self._cache.lock:
                return answer()
        except Exception as error:
            self._metrics.internal_errors.inc()
            logs.recurring("decision failed; letting the pod through", error=logs.describe(error))
            return None

    def _filter(self, pod: Pod, describe: Describe, names: Sequence[str]) -> Decision | None:
        view, placement, recalls = self._cache.view, self._cache.placement, self._cache.recalls
        now, shadow = self._begin(pod), view.policy.mode == "shadow"
        view.waits.take_back(pod.uid)  # an overdue pod that is back did not get its node
        recalls.note_try(pod, names, now)
        in_burst = self._last_placed != pod.uid and 0 <= now - self._last_placed_at <= BURST_GAP
        decision = placement.decide(pod, names, now, Question.FILTER, in_burst=in_burst)
        if decision.overdue and not shadow and recalls.keeps_waiting(pod, describe, names, now):
            decision = placement.decide(pod, names, now, Question.FILTER, patient=True)
        self._metrics.count_filter(view.policy.mode, decision)
        _log_refusals(pod, decision, shadow)
        if shadow:
            return None
        placement.remember(pod, decision, now)
        recalls.note_verdict(pod, describe, names, decision, now)
        if worth_preparing(decision.offered):
            self._after_reply = partial(self._prepare, pod, decision.offered)
        else:
            # The scheduler skips prioritize for a single candidate.
            self._after_reply = partial(self._hold, pod, decision, now)
        return decision

    def _prepare(self, pod: Pod, names: Sequence[str]) -> None:
        now = self._cache.clock()
        self._prepared = Prepared(pod, self._cache.placement.decide(pod, names, now, Question.PRIORITIZE), now)

    def _prioritize(self, pod: Pod, names: Sequence[str]) -> Decision | None:
        if self._cache.view.policy.mode == "shadow":
            return None
        prepared = self._prepared
        now = self._begin(pod)
        if prepared and prepared.answers(pod, names, now):
            decision = prepared.decision
        else:
            decision = self._cache.placement.decide(pod, names, now, Question.PRIORITIZE)
        self._after_reply = partial(self._hold, pod, decision, now)
        return decision

    def _begin(self, pod: Pod) -> float:
        """Bring the view up to now, which it returns, and take the pod off any place that it was held on."""
        view, now = self._cache.view, self._cache.clock()
        self._prepared = None  # good for the very next request alone
        view.advance(now)
        view.release(pod, now)
        return now

    def _hold(self, pod: Pod, decision: Decision, now: float) -> None:
        if decision.best is not None:
            self._cache.view.hold(pod, decision.best, now)
            self._last_placed, self._last_placed_at = pod.uid, now

    def _preemptable(self, pod: Pod, describe: Describe, victims: Victims) -> Sequence[str] | None:
        view = self._cache.view
        if view.policy.mode == "shadow":
            return None
        now = self._begin(pod)
        allowed = self._cache.placement.preemptable(pod, describe, victims, now)
        view.waits.asked_again(pod.uid)
        if allowed:
            self._cache.recalls.forget(pod.uid)  # from now on, its nomination is the scheduler's
        elif victims:
            view.waits.refuse(pod.uid, now)
        return allowed


def _log_refusals(pod: Pod, decision: Decision, shadow: bool) -> None:
    if not decision.refused:
        return
    name, refused, passed = f"{pod.namespace}/{pod.name}", len(decision.refused), len(decision.passed)
    if shadow:
        message = "shadow mode: would refuse nodes"
        logs.recurring(message, str(bool(passed)), logging.INFO, pod=name, refused=refused, passed=passed)
    else:
        logs.debug("refused nodes", pod=name, refused=refused)
