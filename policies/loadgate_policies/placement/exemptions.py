"""The pods that load does not hold back: the exempt, and those that have waited long enough."""

from loadgate_policies.model.keys import IGNORE_ANNOTATION
from loadgate_policies.model.pods import Pod
from loadgate_policies.policy.schema import Policy


def exemption(policy: Policy, pod: Pod) -> str | None:
    """Why the pod passes everywhere, if it does."""
    if pod.ignored:
        return f"it is annotated {IGNORE_ANNOTATION}"
    if pod.of_daemon_set and policy.exempt.daemon_sets:
        return "it belongs to a DaemonSet"
    if pod.namespace in policy.exempt.namespaces:
        return "its namespace is in exempt.namespaces"
    if pod.priority >= policy.exempt.min_priority:
        return "its priority reaches exempt.minPriority"
    return None


def deadline(policy: Policy, first_refused: float | None) -> float | None:
    """When `maxWait` lets a pod through."""
    return None if policy.max_wait is None or first_refused is None else first_refused + policy.max_wait


def is_overdue(policy: Policy, first_refused: float | None, now: float) -> bool:
    return (limit := deadline(policy, first_refused)) is not None and now > limit
