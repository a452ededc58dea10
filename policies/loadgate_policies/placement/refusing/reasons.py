"""What the scheduler is told of each refusal. It counts the reasons into the pod's status."""

from collections.abc import Mapping

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.keys import reason
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.refusing.ceilings import Ceilings
from loadgate_policies.placement.sample import LEAST_SAMPLE


def reasons_for(
    view: LoadView, pod: Pod, refused: Mapping[str, str], ceilings: Ceilings, some_passed: bool
) -> dict[str, str]:
    """By node."""
    key = view.policy.key
    if not some_passed and LEAST_SAMPLE <= len(refused) < len(view.loads):
        return dict.fromkeys(refused, _for_any_sample(view, pod, ceilings))
    reasons = {metric: reason(key(metric)) for metric in set(refused.values())}
    by_node = {name: reasons[metric] for name, metric in refused.items()}
    return by_node | {name: reason(key(metric), ceiling=True) for name, metric in ceilings.refused.items()}


def _for_any_sample(view: LoadView, pod: Pod, ceilings: Ceilings) -> str:
    """Counts that differ from sample to sample would cost a write of the pod on each try, and that causes the next."""
    key, hot = view.policy.key, view.hot_for(view.policy.class_of(pod))
    over = [reason(key(metric)) for metric in hot.metrics()]
    return " or ".join(over + [reason(key(metric), ceiling=True) for metric in ceilings.in_force])
