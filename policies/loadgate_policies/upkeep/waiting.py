"""Which pods wait because of load, read from what kube-scheduler wrote in their status."""

from collections.abc import Callable

from loadgate_policies.model.keys import REASON_PREFIX
from loadgate_policies.model.pods import Pod

# Newer schedulers do not say which taint it was.
_SOME_TAINT = "untolerated taint(s)"


def is_refused(pod: Pod) -> bool:
    """The scheduler names us: in the extender's reason, or in our taint, which it prints as `…/loadgate: `."""
    return REASON_PREFIX in pod.pending_message


def waits_for_load(pod: Pod, *, waited_before: bool, any_node_tainted: Callable[[], bool]) -> bool:
    if pod.finished:
        return False
    if is_refused(pod):
        return True
    # Once the hot nodes are tainted the pod never reaches the extender, but load is still why it waits.
    return waited_before and _SOME_TAINT in pod.pending_message and any_node_tainted()
