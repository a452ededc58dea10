"""What is installed in a cluster: the chart's policy, and the table of learned sizes."""

import base64
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.sizes import SIZES_SELECTOR, config_maps, decode_shard, joined
from loadgate_policies.errors import BadInput
from loadgate_policies.policy.loading import Loaded, parse_policy
from loadgate_policies.upkeep.learning import Table

_LABELS = "app.kubernetes.io/name=loadgate,app.kubernetes.io/component=policy"
_KEY = "policy.yaml"


@dataclass(frozen=True)
class Installed:
    loaded: Loaded
    scheduler_name: str | None = None


def find_installed(cluster: Cluster, namespace: str | None) -> Installed:
    """Looked for in every namespace; `namespace` picks one of several, or serves someone with fewer rights."""
    namespace = namespace or cluster.namespace
    try:
        found = [msgspec.json.decode(raw) for raw in labelled_config_maps(cluster, namespace, _LABELS)]
    except ApiError as error:
        if error.status != 403:
            raise
        raise ApiError(f"cannot find the installed policy: {error}, or pass --policy", 403) from None
    if len(found) > 1:
        found = [item for item in found if item["metadata"]["namespace"] == namespace] or found
    names = [f"{item['metadata']['namespace']}/{item['metadata']['name']}" for item in found]
    if not found:
        raise BadInput("the chart has installed no policy in this cluster; pass --policy with a file or a preset")
    if len(found) > 1:
        raise BadInput(f"several policies are installed ({', '.join(names)}); pick one with -n, or pass --policy")
    config_map = found[0]
    data = config_map.get("data", {}).get(_KEY, "").encode() or base64.b64decode(
        config_map.get("binaryData", {}).get(_KEY, "")
    )
    annotations = config_map["metadata"].get("annotations", {})
    loaded = parse_policy(data, f"configmap/{names[0]}")
    loaded = replace(loaded, policy=loaded.policy.selecting(annotations.get("loadgate.io/selector")))
    return Installed(loaded, annotations.get("loadgate.io/scheduler-name"))


def find_table(cluster: Cluster, namespace: str | None) -> Table:
    """Empty without the right to it. Of several, the one in `namespace`, or else the one beside a chart's policy."""
    namespace = namespace or cluster.namespace
    try:
        shards = [decode_shard(raw) for raw in labelled_config_maps(cluster, namespace, SIZES_SELECTOR)]
        homes = {shard.namespace for shard in shards}
        if len(homes) > 1 and namespace not in homes:
            homes &= {decode_shard(raw).namespace for raw in labelled_config_maps(cluster, namespace, _LABELS)}
    except ApiError as error:
        if error.status != 403:
            raise
        logs.warning("learned sizes are left out: finding their table takes the right to list ConfigMaps")
        return {}
    home = namespace if namespace in homes else min(homes, default=None)
    return joined(shard for shard in shards if shard.namespace == home)


def labelled_config_maps(cluster: Cluster, namespace: str, labels: str, *, expected: bool = True) -> list[msgspec.Raw]:
    """The ConfigMaps of every namespace, or of this one for someone with fewer rights.

    If some are `expected` and this namespace has none, the lack of the wider right is the error.
    """
    params = {"labelSelector": labels}
    try:
        return list(cluster.items("/api/v1/configmaps", params))
    except ApiError as error:
        if error.status == 403:
            with suppress(ApiError):
                if (found := list(cluster.items(config_maps(namespace), params))) or not expected:
                    return found
        raise
