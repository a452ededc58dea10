"""The ConfigMaps that hold the table of learned sizes."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.api.client import Cluster
from loadgate_cluster.api.store import Store
from loadgate_cluster.api.watching import Watch
from loadgate_policies.model.pods import Workload
from loadgate_policies.upkeep.learning import Learned, Table
from loadgate_policies.upkeep.table import SHARDS, format_shard, parse_shard

_KEY = "sizes.json"
_LABELS = {"app.kubernetes.io/name": "loadgate", "app.kubernetes.io/component": "sizes"}
SIZES_SELECTOR = ",".join(f"{key}={value}" for key, value in _LABELS.items())
SHARD_NAMES = [f"loadgate-sizes-{index}" for index in range(SHARDS)]


class Shard(NamedTuple):
    namespace: str
    name: str
    table: Table | None  # None: damaged


class _Metadata(msgspec.Struct):
    namespace: str
    name: str


class _ConfigMap(msgspec.Struct):
    metadata: _Metadata
    data: dict[str, str] | None = None


def config_maps(namespace: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps"


def decode_shard(data: bytes | msgspec.Raw) -> Shard:
    found = msgspec.json.decode(data, type=_ConfigMap)
    return Shard(found.metadata.namespace, found.metadata.name, parse_shard((found.data or {}).get(_KEY, "")))


def joined(shards: Iterable[Shard]) -> dict[Workload, Learned]:
    ours = (shard for shard in shards if shard.name in SHARD_NAMES)
    return {workload: entry for shard in ours for workload, entry in (shard.table or {}).items()}


def table_watch(cluster: Cluster, namespace: str) -> Watch[Shard]:
    store = Store[Shard](lambda shard: shard.name, on_put=_warn_if_damaged)
    without_right = "cannot read the table of learned sizes; going on without it"
    return Watch(
        cluster, config_maps(namespace), decode_shard, store, labels=SIZES_SELECTOR, without_right=without_right
    )


def _warn_if_damaged(shard: Shard) -> None:
    if shard.table is None:
        logs.recurring("a part of the table of learned sizes is damaged; ignoring it", shard.name, name=shard.name)


def write_shard(cluster: Cluster, namespace: str, name: str, table: Table) -> None:
    """By server-side apply, the one way to create an object under a right that is limited to its name."""
    body = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": _LABELS},
        "data": {_KEY: format_shard(table)},
    }
    cluster.apply(f"{config_maps(namespace)}/{name}", body)
