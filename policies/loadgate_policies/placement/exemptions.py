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


def deadline(policy: Policy, pod: Pod, first_refused: float | None) -> float | None:
    """When `maxWait`, its class's or the policy's, lets the pod through."""
    max_wait = policy.max_wait_of(pod)
    return None if max_wait is None or first_refused is None else first_refused + max_wait


def is_overdue(policy: Policy, pod: Pod, first_refused: float | None, now: float) -> bool:
    return (limit := deadline(policy, pod, first_refused)) is not None and now > limit
