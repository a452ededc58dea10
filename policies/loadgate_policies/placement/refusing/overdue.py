"""Which hot node a pod gets once `maxWait` has run out."""

from collections.abc import Sequence

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod

# Readings may not show what these pods add, so the least loaded node would otherwise get them all.
_TIMES_ITS_SHARE = 2


def last_resort(view: LoadView, pod: Pod, names: Sequence[str]) -> str:
    """The node least over its threshold, among those that have the memory and have not had their share."""
    # A node that runs out of CPU is slow. One that runs out of memory kills pods.
    memory = {name: _memory_with(view, pod, name) for name in names}
    roomy = [name for name in names if memory[name] <= 1]
    if not roomy:
        return min(names, key=memory.__getitem__)
    taken = view.waits.overdue_on
    share = (1 + sum(taken[name] for name in roomy)) / len(roomy)
    most = _TIMES_ITS_SHARE * max(1, share)
    pod_class, open_to_it = view.policy.class_of(pod), [name for name in roomy if taken[name] + 1 <= most]
    return min(open_to_it, key=lambda name: view.loads[name].seen_by(pod_class).pressure)


def _memory_with(view: LoadView, pod: Pod, name: str) -> float:
    """The share of the node's memory in use with the pod on it; 0 if that is unknown."""
    load, metrics = view.loads[name], view.policy.metrics
    capacity = load.node.capacity.memory
    known = [
        found.projected
        for metric, found in load.metrics.items()
        if metrics[metric].resource == "memory" and found.projected is not None
    ]
    return max(known) + view.sizing.size(pod, "memory").amount / capacity if known and capacity else 0.0
