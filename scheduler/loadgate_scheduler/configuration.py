"""Builds the KubeSchedulerConfiguration that makes the stock scheduler call the extender."""

from typing import Any
from urllib.parse import urlsplit

from loadgate_policies.errors import BadInput, quoted
from loadgate_policies.model.keys import DEFAULT_SCHEDULER
from loadgate_policies.placement.scores import EXTENDER_WEIGHT
from loadgate_policies.placement.strategies import strategy_of
from loadgate_policies.policy.schema import Policy

# From 1.33 the scheduler skips a pod's back-off while it is idle, so every event would retry every waiting pod.
KEEP_BACKOFF_FLAG = "--feature-gates=SchedulerPopFromBackoffQ=false"
# Each try of a waiting pod can cost a write. At the stock 50 a second, new pods queue behind 1,000 of them for 20 s.
CLIENT_RATE = {"qps": 300, "burst": 600}


def scheduler_configuration(
    extender_url: str,
    *,
    scheduler_name: str = DEFAULT_SCHEDULER,
    policy: Policy | None = None,
    kubeconfig: str | None = None,
    tls_files: dict[str, str] | None = None,
) -> dict[str, Any]:
    """Return the configuration. `tls_files` holds caFile, certFile and keyFile, as paths on the scheduler's machine."""
    extender: dict[str, Any] = {
        "urlPrefix": _checked(extender_url, tls_files or {}),
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "preemptVerb": "preempt",
        "weight": EXTENDER_WEIGHT,
        "nodeCacheCapable": True,
        "ignorable": True,
        "httpTimeout": "1s",
    }
    if tls_files:
        extender |= {"enableHTTPS": True, "tlsConfig": tls_files}
    profile: dict[str, Any] = {"schedulerName": scheduler_name}
    if policy and strategy_of(policy).packs and policy.enforced:
        # Both prefer the emptiest node, and would undo packing. They still filter.
        disabled = [{"name": "NodeResourcesFit"}, {"name": "NodeResourcesBalancedAllocation"}]
        profile["plugins"] = {"score": {"disabled": disabled}}
        # So would the spreading that replicas get by default. A pod's own constraints still count.
        no_defaults = {"defaultingType": "List", "defaultConstraints": []}
        profile["pluginConfig"] = [{"name": "PodTopologySpread", "args": no_defaults}]
    configuration: dict[str, Any] = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
    }
    if kubeconfig:
        configuration["clientConnection"] = {"kubeconfig": kubeconfig}
    if scheduler_name != DEFAULT_SCHEDULER:
        # Under the default Lease name, a second scheduler would compete with the cluster's own.
        configuration["leaderElection"] = {"leaderElect": True, "resourceName": f"{scheduler_name}-scheduler"}
        configuration["clientConnection"] = configuration.get("clientConnection", {}) | CLIENT_RATE
    return configuration | {"profiles": [profile], "extenders": [extender]}


def _checked(url: str, tls_files: dict[str, str]) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise BadInput(f"--extender-url: {quoted(url)} is not a URL") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise BadInput(f"--extender-url: {quoted(url)} needs a scheme and a host, as in http://127.0.0.1:8888")
    if parts.scheme == "https" and "caFile" not in tls_files:
        raise BadInput("an https URL needs --tls-ca-file: without a CA, kube-scheduler does not verify the extender")
    if parts.scheme == "http" and tls_files:
        raise BadInput("the --tls-* flags need an https --extender-url")
    if ("certFile" in tls_files) != ("keyFile" in tls_files):
        raise BadInput("--tls-cert-file and --tls-key-file go together; give both")
    return url.rstrip("/")
