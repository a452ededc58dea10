"""filter, prioritize and preempt: request bytes in, reply out, from memory alone."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.api.decoding.constraints import decode_constrained
from loadgate_cluster.api.decoding.pods import decode_pod, to_pod
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.keys import reason
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.entry import Decision, Question
from loadgate_policies.placement.ranking import CONTENDERS
from loadgate_policies.placement.refusing.ceilings import Victims
from loadgate_scheduler.extender.cache import Cache
from loadgate_scheduler.extender.metrics import Metrics
from loadgate_scheduler.extender.protocol import Args, HostScore, PreemptArgs

_args = msgspec.json.Decoder(Args)
_preempt_args = msgspec.json.Decoder(PreemptArgs)
_T = TypeVar("_T")


class Verbs:
    """A malformed request raises ValueError. Any other trouble gives the answer that changes nothing."""

    def __init__(self, cache: Cache, metrics: Metrics) -> None:
        self._cache, self._metrics = cache, metrics

    def filter(self, body: bytes) -> dict[str, Any]:
        args = _args.decode(body)
        pod, names = to_pod(args.pod), args.names()
        decision = self._decide(pod, names, Question.FILTER)
        offered = decision.offered if decision else names
        reply: dict[str, Any] = {
            "Nodes": None,
            "NodeNames": None,
            "FailedNodes": {},
            # Evicting a pod would not change our answer, and this key tells the scheduler so.
            "FailedAndUnresolvableNodes": self._reasons(decision) if decision else {},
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
        if decision := self._decide(pod, names, Question.PRIORITIZE):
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

    def _reasons(self, decision: Decision) -> dict[str, str]:
        key = self._cache.view.policy.key
        reasons = {metric: reason(key(metric)) for metric in set(decision.refused.values())}
        by_node = {name: reasons[metric] for name, metric in decision.refused.items()}
        return by_node | {name: reason(key(metric), ceiling=True) for name, metric in decision.ceilings.refused.items()}

    def _decide(self, pod: Pod, names: Sequence[str], question: Question) -> Decision | None:
        return self._guarded(partial(self._decide_and_hold, pod, names, question))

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

    def _decide_and_hold(self, pod: Pod, names: Sequence[str], question: Question) -> Decision | None:
        view, placement, now = self._cache.view, self._cache.placement, self._cache.clock()
        shadow = view.policy.mode == "shadow"
        if shadow and question is not Question.FILTER:
            return None
        view.advance(now)
        view.release(pod, now)
        if question is Question.FILTER:
            view.waits.recall(pod.uid)  # an overdue pod that is back did not get its node
        decision = placement.decide(pod, names, now, question)
        if question is Question.FILTER:
            self._metrics.count_filter(view.policy.mode, decision)
            _log_refusals(pod, decision, shadow)
        if shadow:
            return None
        if question is Question.FILTER:
            placement.remember(pod, decision, now)
        # Also after the filter, since the scheduler skips prioritize for a single candidate.
        if decision.best is not None:
            view.hold(pod, decision.best, now)
        return decision

    def _preemptable(self, pod: Pod, describe: Callable[[], ConstrainedPod], victims: Victims) -> Sequence[str] | None:
        view, now = self._cache.view, self._cache.clock()
        if view.policy.mode == "shadow":
            return None
        view.advance(now)
        view.release(pod, now)
        allowed = self._cache.placement.preemptable(pod, describe, victims, now)
        view.waits.asked_again(pod.uid)
        if victims and not allowed:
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
