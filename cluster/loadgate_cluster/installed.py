"""The policy that the Helm chart installed."""

import base64
from dataclasses import dataclass, replace
from urllib.parse import quote

from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_policies.errors import BadInput
from loadgate_policies.policy.loading import Loaded, parse_policy

_LABELS = {"labelSelector": "app.kubernetes.io/name=loadgate,app.kubernetes.io/component=policy"}
_KEY = "policy.yaml"


@dataclass(frozen=True)
class Installed:
    loaded: Loaded
    scheduler_name: str | None = None


def find_installed(cluster: Cluster, namespace: str | None) -> Installed:
    """Looked for in every namespace; `namespace` picks one of several, or serves someone with fewer rights."""
    namespace = namespace or cluster.namespace
    try:
        found = cluster.json("GET", "/api/v1/configmaps", params=_LABELS)["items"]
    except ApiError as error:
        if error.status != 403:
            raise
        try:
            path = f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps"
            found = cluster.json("GET", path, params=_LABELS)["items"]
        except ApiError:
            found = []
        if not found:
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
