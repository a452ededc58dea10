"""Which pods wait because of load, read from what kube-scheduler wrote in their status."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.keys import TAINT_KEY, gives_our_reason
from loadgate_policies.model.pods import Pod
from loadgate_policies.policy.schema import Policy

# Newer schedulers do not say which taint it was.
_SOME_TAINT = "untolerated taint(s)"


class Unplaced(NamedTuple):
    """A pod that is ready for a node and has none. The times are the annotator's, and restart with it."""

    subject: ConstrainedPod
    seen: float
    refused: float | None  # when it was first seen refused for load, if it still waits for that


def waits_for_load(policy: Policy, pod: Pod, *, waited_before: bool, any_node_tainted: Callable[[], bool]) -> bool:
    if gives_our_reason(policy.name, pod.pending_message):
        return True
    # Once the hot nodes are tainted the pod never reaches the extender, but load is still why it waits. A pod that
    # only ever met the taint may be another scheduler's, and must not bring on more taints.
    said = pod.pending_message
    return waited_before and (TAINT_KEY in said or (_SOME_TAINT in said and any_node_tainted()))


def grouped(policy: Policy, pods: Iterable[ConstrainedPod]) -> Iterable[list[ConstrainedPod]]:
    """Pods that can use the same nodes, and are of the same class."""
    groups: dict[object, list[ConstrainedPod]] = {}
    for each in pods:
        pod_class = policy.class_of(each.pod)
        groups.setdefault((each.needs, pod_class and pod_class.name), []).append(each)
    return groups.values()
