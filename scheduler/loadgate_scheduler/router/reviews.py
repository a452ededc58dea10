"""`POST /mutate`: an AdmissionReview in, an answer out, from memory alone. It never denies."""

import base64
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from prometheus_client import CollectorRegistry, Counter
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from loadgate_cluster import logs
from loadgate_cluster.api.events import ObjectRef
from loadgate_cluster.api.objects import ObjectMeta, Wire
from loadgate_cluster.runtime.service import read_body, send_json
from loadgate_policies.model.keys import DEFAULT_SCHEDULER
from loadgate_policies.routing import NewPod, Route, Routing


class _Spec(Wire, frozen=True):
    scheduler_name: str | None = None
    node_name: str | None = None


class WirePod(Wire, frozen=True):
    spec: _Spec
    metadata: ObjectMeta = ObjectMeta()

    def as_new(self, namespace: str = "") -> NewPod:
        metadata = self.metadata
        of_daemon_set = any(owner.kind == "DaemonSet" for owner in metadata.owner_references or ())
        return NewPod(
            namespace=namespace or metadata.namespace,
            scheduler=self.spec.scheduler_name or DEFAULT_SCHEDULER,
            labels=metadata.labels or {},
            has_its_node=of_daemon_set or bool(self.spec.node_name),
        )


class _WireNamespace(Wire, frozen=True):
    metadata: ObjectMeta


class Namespace(NamedTuple):
    name: str
    labels: dict[str, str]


class UnboundPod(NamedTuple):
    subject: ObjectRef
    new: NewPod


def decode_namespace(data: msgspec.Raw) -> Namespace:
    metadata = msgspec.json.decode(data, type=_WireNamespace).metadata
    return Namespace(metadata.name, metadata.labels or {})


def decode_unbound(data: msgspec.Raw) -> UnboundPod:
    pod = msgspec.json.decode(data, type=WirePod)
    return UnboundPod(ObjectRef("v1", "Pod", pod.metadata.namespace, pod.metadata.name, pod.metadata.uid), pod.as_new())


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
_decode_pod = msgspec.json.Decoder(WirePod).decode


class Reviews:
    """Plain ASGI, since every routed pod waits for it."""

    def __init__(self, routing: Routing, route: Callable[[NewPod], Route], registry: CollectorRegistry) -> None:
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
            # Not its text, which may quote the pod.
            logs.recurring("cannot read a review; admitting the pod unchanged", error=type(error).__name__)
            return {"uid": _uid_of(body), "allowed": True}

    def _patch(self, request: _Request) -> dict[str, str]:
        # schedulerName cannot change later, and a patch that cannot apply would fail the request.
        if request.operation != "CREATE" or request.kind != _Kind() or request.sub_resource:
            return {}
        route = self._route(_decode_pod(request.object).as_new(request.namespace))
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
