"""filter, prioritize and preempt: request bytes in, reply out, from memory alone."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from fastapi import FastAPI
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from loadgate_cluster import logs
from loadgate_cluster.api.pods import decode_constrained, decode_pod, to_pod
from loadgate_cluster.runtime.service import read_body, send_json
from loadgate_policies.errors import printable
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.decision import BURST_GAP, Decision, Question
from loadgate_policies.placement.refusals import Victims, reasons_for
from loadgate_policies.placement.sample import LEAST_SAMPLE
from loadgate_policies.placement.scores import CONTENDERS
from loadgate_policies.waiting.recalls import Describe
from loadgate_scheduler.extender.cache import Cache
from loadgate_scheduler.extender.metrics import Metrics
from loadgate_scheduler.extender.protocol import Args, HostScore, PreemptArgs, oversize, pod_of

# The pod watch may trail by as much.
_GOOD_FOR = 0.05


def worth_preparing(offered: Sequence[str]) -> bool:
    """The scheduler asks for no scores of one node. With a large sample, its own work hides the gain."""
    return 1 < len(offered) <= LEAST_SAMPLE


class Prepared(NamedTuple):
    pod: Pod
    decision: Decision
    at: float

    def answers(self, pod: Pod, names: Sequence[str], now: float) -> bool:
        return 0 <= now - self.at <= _GOOD_FOR and tuple(names) == self.decision.offered and pod == self.pod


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


# 5,000 whole Nodes of 25 KiB each fit.
MAX_BODY = 128 * 2**20

_encode = msgspec.json.Encoder().encode
_TOO_LARGE = _encode({"Error": "the request is over the limit of 128 MiB; set nodeCacheCapable: true"})


class Endpoint:
    """One verb, with its status codes and metrics."""

    def __init__(
        self, verb: str, answer: Callable[[bytes], object], follow_up: Callable[[], None], metrics: Metrics
    ) -> None:
        self._answer, self._follow_up = answer, follow_up
        self._duration = metrics.duration.labels(verb)
        self._requests = {code: metrics.requests.labels(verb, code) for code in (200, 400, 413)}

    def _respond(self, body: bytes) -> tuple[int, bytes]:
        began = time.perf_counter()
        try:
            problem = oversize(body)
            status, reply = (413, _encode({"Error": problem})) if problem else (200, _encode(self._answer(body)))
        except (ValueError, OverflowError, RecursionError) as error:
            status, reply = 400, _encode({"Error": f"malformed request: {printable(str(error))}"})
        self._requests[status].inc()
        self._duration.observe(time.perf_counter() - began)
        return status, reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Plain ASGI, since the scheduler waits for us pod by pod and Request and Response objects add up."""
        try:
            body = await read_body(scope, receive, MAX_BODY)
        except ClientDisconnect:
            return
        if body is None:
            self._requests[413].inc()
            status, reply = 413, _TOO_LARGE
        else:
            status, reply = self._respond(body)
        await send_json(send, status, reply)
        self._follow_up()


def add_verbs(app: FastAPI, verbs: Verbs, metrics: Metrics) -> None:
    for verb, answer in {"filter": verbs.filter, "prioritize": verbs.prioritize, "preempt": verbs.preempt}.items():
        endpoint = Endpoint(verb, answer, verbs.follow_up, metrics)
        app.router.routes.insert(0, Route(f"/{verb}", endpoint, methods=["POST"]))
