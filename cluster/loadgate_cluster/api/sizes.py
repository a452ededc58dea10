"""The ConfigMaps that hold the table of learned sizes."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.api.client import Cluster, namespaced
from loadgate_cluster.api.objects import ObjectMeta, Wire
from loadgate_cluster.api.watching import Store, Watch
from loadgate_policies.model.keys import OUR_APP
from loadgate_policies.model.pods import Workload
from loadgate_policies.sizes.learning import Learned, Table
from loadgate_policies.sizes.table import SHARDS, format_shard, parse_shard

_KEY = "sizes.json"
_LABELS = OUR_APP | {"app.kubernetes.io/component": "sizes"}
SIZES_SELECTOR = ",".join(f"{key}={value}" for key, value in _LABELS.items())


class Shard(NamedTuple):
    namespace: str
    name: str
    table: Table | None  # None: damaged


class _ConfigMap(Wire, frozen=True):
    metadata: ObjectMeta
    data: dict[str, str] | None = None


def shard_names(release: str | None) -> list[str]:
    """A named release has a table of its own."""
    stem = f"loadgate-{release}" if release else "loadgate"
    return [f"{stem}-sizes-{index}" for index in range(SHARDS)]


def config_maps(namespace: str) -> str:
    return namespaced("v1", "configmaps", namespace)


def decode_shard(data: bytes | msgspec.Raw, release: str | None) -> Shard | None:
    """None for another table's ConfigMap, which is not read."""
    found = msgspec.json.decode(data, type=_ConfigMap)
    if found.metadata.name not in shard_names(release):
        return None
    return Shard(found.metadata.namespace, found.metadata.name, parse_shard((found.data or {}).get(_KEY, "")))


def joined(shards: Iterable[Shard]) -> dict[Workload, Learned]:
    return {workload: entry for shard in shards for workload, entry in (shard.table or {}).items()}


class TableWatches:
    """The watch of each release's table, made when it is first needed. A policy's name seldom changes."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster, self._namespace = cluster, namespace
        self._watches: dict[str | None, Watch[Shard]] = {}

    def of(self, release: str | None) -> Watch[Shard]:
        if release not in self._watches:
            self._watches[release] = Watch(
                self._cluster,
                config_maps(self._namespace),
                partial(decode_shard, release=release),
                Store[Shard](lambda shard: shard.name, on_put=_warn_if_damaged),
                labels=SIZES_SELECTOR,
                without_right="cannot read the table of learned sizes; going on without it",
            )
        return self._watches[release]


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
