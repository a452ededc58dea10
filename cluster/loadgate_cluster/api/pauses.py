"""The ConfigMap that pauses a release. Neither Helm nor a GitOps tool owns it, so neither of them reverts it."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.events import ObjectRef, record_event
from loadgate_cluster.api.objects import ObjectMeta, Wire, decode_metadata
from loadgate_cluster.api.sizes import config_maps
from loadgate_policies.errors import printable
from loadgate_policies.model.keys import OUR_APP, field_manager
from loadgate_policies.model.readings import format_time

_LABELS = OUR_APP | {"app.kubernetes.io/component": "pause"}
PAUSE_SELECTOR = ",".join(f"{key}={value}" for key, value in _LABELS.items())
_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


class Pause(NamedTuple):
    name: str  # of the ConfigMap
    by: str
    until: float  # by the API server's clock


class _Data(Wire, frozen=True):
    until: datetime | None = None
    by: str = "someone"


class _ConfigMap(Wire, frozen=True):
    metadata: ObjectMeta
    data: _Data = _Data()


def pause_name(release: str | None) -> str:
    return f"{field_manager(release)}-pause"


def decode_pause(data: bytes | msgspec.Raw) -> Pause:
    found = msgspec.json.decode(data, type=_ConfigMap)
    until = found.data.until
    return Pause(found.metadata.name, printable(found.data.by, 200), until.timestamp() if until else 0.0)


def _path(namespace: str, release: str | None) -> str:
    return f"{config_maps(namespace)}/{pause_name(release)}"


def read_pause(cluster: Cluster, namespace: str, release: str | None) -> Pause | None:
    """Return the release's pause, if one is in effect."""
    try:
        pause = decode_pause(cluster.request("GET", _path(namespace, release)))
    except ValueError:
        return None  # The services cannot read it either.
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    return pause if pause.until > cluster.server_time() else None


def start_pause(cluster: Cluster, namespace: str, release: str | None, seconds: float) -> Pause:
    """Pause the release, or change the end of its pause, and record an Event."""
    by, name = _user_of(cluster), pause_name(release)
    data = {"by": by, "until": format_time(cluster.server_time() + seconds)}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": _LABELS}, "data": data}
    stored = cluster.apply(_path(namespace, release), body)
    _record(cluster, decode_metadata(stored), "Paused", f"{by} paused loadgate until {data['until']}")
    return decode_pause(stored)


def end_pause(cluster: Cluster, namespace: str, release: str | None) -> bool:
    """Delete the release's pause, and record an Event. Return whether there was one, even one that had ended."""
    try:
        metadata = decode_metadata(cluster.request("GET", _path(namespace, release)))
        cluster.request("DELETE", _path(namespace, release))
    except ApiError as error:
        if error.status == 404:
            return False
        raise
    _record(cluster, metadata, "Resumed", f"{_user_of(cluster)} resumed loadgate")
    return True


def _user_of(cluster: Cluster) -> str:
    try:
        review = cluster.json("POST", _REVIEWS, {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
    except ApiError:
        return "someone"  # A pause must not fail for want of a name.
    return str(review["status"]["userInfo"]["username"])


def _record(cluster: Cluster, metadata: ObjectMeta, reason: str, message: str) -> None:
    target = ObjectRef("v1", "ConfigMap", metadata.namespace, metadata.name, metadata.uid)
    record_event(cluster, target, reason, message, warning=reason == "Paused")
