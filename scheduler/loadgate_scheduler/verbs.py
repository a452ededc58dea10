"""filter, prioritize and preempt: request bytes in, reply out, from memory alone."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.decoding import to_pod
from loadgate_policies.decisions import Split, rank, reason, shortlist, split
from loadgate_policies.objects import Pod
from loadgate_policies.scoring import CONTENDERS
from loadgate_scheduler import metrics
from loadgate_scheduler.cache import Cache
from loadgate_scheduler.protocol import Args, HostScore, PreemptArgs

_args = msgspec.json.Decoder(Args)
_preempt_args = msgspec.json.Decoder(PreemptArgs)
_T = TypeVar("_T")


class Verbs:
    """A malformed request raises ValueError. Any other trouble gives the answer that changes nothing."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._view = cache.view

    def filter(self, body: bytes) -> dict[str, Any]:
        args = _args.decode(body)
        pod, names = to_pod(args.pod), args.names()
        result = self._decide(self._filter, pod, names) or Split(names)
        reasons = {metric: reason(metric) for metric in set(result.refused.values())}
        reply: dict[str, Any] = {
            "Nodes": None,
            "NodeNames": None,
            "FailedNodes": {},
            # Evicting a pod would not change our answer, and this key tells the scheduler so.
            "FailedAndUnresolvableNodes": {name: reasons[metric] for name, metric in result.refused.items()},
            "Error": "",
        }
        if args.node_names is not None:
            reply["NodeNames"] = result.passed
        elif args.nodes is not None:
            passed, items = set(result.passed), args.nodes.items or ()
            reply["Nodes"] = {"items": [item for name, item in zip(names, items, strict=True) if name in passed]}
        return reply

    def prioritize(self, body: bytes) -> list[HostScore]:
        args = _args.decode(body)
        pod, names = to_pod(args.pod), args.names()
        scores = self._decide(self._prioritize, pod, names)
        if scores is None:
            scores = dict.fromkeys(names, 0) if len(names) <= CONTENDERS else {}
        return list(map(HostScore, scores, scores.values()))

    def preempt(self, body: bytes) -> dict[str, Any]:
        args = _preempt_args.decode(body)
        pod, candidates = to_pod(args.pod), args.candidates()
        result = self._decide(self._preempt, pod, list(candidates))
        return {"NodeNameToMetaVictims": {name: candidates[name] for name in (result.passed if result else candidates)}}

    def _decide(
        self, decision: Callable[[Pod, Sequence[str], float], _T | None], pod: Pod, names: Sequence[str]
    ) -> _T | None:
        if not self._cache.has_nodes:
            return None
        try:
            with self._cache.lock:
                return decision(pod, names, time.time())
        except Exception as error:
            metrics.INTERNAL_ERRORS.inc()
            logs.recurring("decision failed; letting the pod through", error=logs.describe(error))
            return None

    def _filter(self, pod: Pod, names: Sequence[str], now: float) -> Split | None:
        view, mode = self._view, self._view.policy.mode
        result = split(view, pod, names, now)
        metrics.count_filter(mode, result, Counter(result.refused.values()))
        if mode == "shadow":
            if result.refused:
                logs.recurring(
                    "shadow mode: would refuse nodes",
                    f"{bool(result.passed)}",
                    logging.INFO,
                    pod=f"{pod.namespace}/{pod.name}",
                    refused=len(result.refused),
                    passed=len(result.passed),
                )
            return None
        if result.refused:
            logs.debug("refused nodes", pod=f"{pod.namespace}/{pod.name}", refused=len(result.refused))
        result.passed = shortlist(view, pod, result.passed)
        if len(result.passed) == 1:
            # The scheduler skips prioritize for a single candidate.
            view.hold(pod, result.passed[0], now)
        return result

    def _prioritize(self, pod: Pod, names: Sequence[str], now: float) -> dict[str, int] | None:
        if self._view.policy.mode == "shadow":
            return None
        scores, best = rank(self._view, pod, names, now)
        if best is not None:
            self._view.hold(pod, best, now)
        return scores

    def _preempt(self, pod: Pod, names: Sequence[str], now: float) -> Split | None:
        return None if self._view.policy.mode == "shadow" else split(self._view, pod, names, now)
