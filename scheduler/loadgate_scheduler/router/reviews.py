"""Answers the API server's AdmissionReviews at `POST /mutate`, from memory alone. It never denies a pod."""

import base64
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from prometheus_client import CollectorRegistry, Counter
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from loadgate_cluster import logs
from loadgate_cluster.api.objects import Wire
from loadgate_cluster.api.pods import decode_wire_pod, to_pod
from loadgate_cluster.runtime.serving import read_body, send_json
from loadgate_policies.model.pods import Pod
from loadgate_policies.routing import Route, Routing

# The API server takes no object over 3 MiB.
MAX_BODY = 4 * 2**20
_MALFORMED = "malformed"


class _Kind(Wire, frozen=True):
    group: str = ""
    kind: str = "Pod"


class _Id(Wire, frozen=True):
    uid: str = ""


class _Request(_Id, frozen=True):
    kind: _Kind = _Kind()
    operation: str = "CREATE"
    sub_resource: str = ""
    namespace: str = ""
    dry_run: bool | None = None
    object: msgspec.Raw = msgspec.Raw()


class _Review(Wire, frozen=True):
    request: _Request


class _BareReview(Wire, frozen=True):
    request: _Id


_decode_review = msgspec.json.Decoder(_Review).decode


class Reviews:
    """The endpoint. It is plain ASGI, because the creation of every routed pod waits for it."""

    def __init__(self, routing: Routing, route: Callable[[Pod], Route], registry: CollectorRegistry) -> None:
        self._routing, self._route = routing, route
        reviews = Counter("loadgate_router_reviews_total", "New pods, by outcome.", ["outcome"], registry=registry)
        self._outcomes = {outcome: reviews.labels(outcome) for outcome in (*map(str, Route), _MALFORMED)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            response = self.answer(await read_body(scope, receive, MAX_BODY) or b"")
            review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
            await send_json(send, 200, msgspec.json.encode(review))

    def answer(self, body: bytes) -> dict[str, Any]:
        try:
            request = _decode_review(body).request
            return {"uid": request.uid, "allowed": True, **self._patch(request)}
        except Exception as error:
            self._outcomes[_MALFORMED].inc()
            # The error's text is left out, because it may quote the pod.
            logs.recurring("cannot read a review; admitting the pod unchanged", error=type(error).__name__)
            return {"uid": _uid_of(body), "allowed": True}

    def _patch(self, request: _Request) -> dict[str, str]:
        # schedulerName cannot change later, and a patch that cannot apply would fail the request.
        if request.operation != "CREATE" or request.kind != _Kind() or request.sub_resource:
            return {}
        wire = decode_wire_pod(request.object)
        if wire.spec is None:
            raise ValueError("the pod has no spec")
        pod = to_pod(wire)
        pod.namespace = request.namespace or pod.namespace
        route = self._route(pod)
        if not request.dry_run:
            self._outcomes[route].inc()
        if (scheduler := self._routing.new_scheduler(route)) is None:
            return {}
        # "add" also replaces, and needs only `spec` to be there.
        patch = msgspec.json.encode([{"op": "add", "path": "/spec/schedulerName", "value": scheduler}])
        return {"patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}


def _uid_of(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_BareReview).request.uid
    except (ValueError, RecursionError):
        return ""
