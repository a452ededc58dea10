"""Reads and writes the ConfigMaps that hold the table of learned sizes."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from loadgate_cluster.api.client import Cluster, namespaced
from loadgate_cluster.api.objects import ObjectMeta, Wire
from loadgate_policies.model.keys import OUR_APP
from loadgate_policies.model.workloads import Workload
from loadgate_policies.sizes.table import SHARDS, Learned, Table, format_shard, parse_shard

_KEY = "sizes.json"
_LABELS = OUR_APP | {"app.kubernetes.io/component": "sizes"}
SIZES_SELECTOR = ",".join(f"{key}={value}" for key, value in _LABELS.items())


class Shard(NamedTuple):
    namespace: str
    name: str
    table: Table
    damaged: bool  # True if any of it could not be read


class _ConfigMap(Wire, frozen=True):
    metadata: ObjectMeta
    data: dict[str, str] | None = None


def shard_names(release: str | None) -> list[str]:
    """Return the names of a release's ConfigMaps. A named release has a table of its own."""
    stem = f"loadgate-{release}" if release else "loadgate"
    return [f"{stem}-sizes-{index}" for index in range(SHARDS)]


def config_maps(namespace: str) -> str:
    return namespaced("v1", "configmaps", namespace)


def decode_shard(data: bytes | msgspec.Raw, release: str | None) -> Shard | None:
    """Decode one of the release's ConfigMaps. Return None for another release's."""
    found = msgspec.json.decode(data, type=_ConfigMap)
    if found.metadata.name not in shard_names(release):
        return None
    return Shard(found.metadata.namespace, found.metadata.name, *parse_shard((found.data or {}).get(_KEY, "")))


def joined(shards: Iterable[Shard]) -> dict[Workload, Learned]:
    return {workload: entry for shard in shards for workload, entry in shard.table.items()}


def write_shard(cluster: Cluster, namespace: str, name: str, table: Table) -> None:
    """Write by server-side apply, the only way to create an object with a permission that is limited to its name."""
    body = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": _LABELS},
        "data": {_KEY: format_shard(table)},
    }
    cluster.apply(f"{config_maps(namespace)}/{name}", body)
