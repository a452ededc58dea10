"""The reasons that kube-scheduler is given for the nodes that a pod does not get.

The scheduler counts the nodes for each reason, and writes those counts to the pod whenever they change. That write
costs more than the rest of the try, and it causes the next try. The counts must therefore not depend on which sample of
the nodes the scheduler happened to look at.
"""

from collections.abc import Hashable

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.keys import reason
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.fit import broken_rule, node_rules_key
from loadgate_policies.placement.refusals import Verdict
from loadgate_policies.placement.sample import LEAST_SAMPLE

CLOSED_TO_THE_POD = "node(s) didn't match the pod's selectors, tolerations or devices"
# The closed nodes are remembered for this many different sets of selectors and tolerations.
_MOST_REMEMBERED = 32


class Reasons:
    """Gives the reasons for the verdicts of one view."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._closed: dict[Hashable, list[str]] = {}
        self._closed_as_of = view.node_rule_changes

    def for_verdict(self, pod: Pod, verdict: Verdict) -> dict[str, str]:
        """Return a reason for each refused node. If a whole sample is refused, add the nodes closed to the pod."""
        view, key, refused = self._view, self._view.policy.key, verdict.refused
        if not verdict.passed and LEAST_SAMPLE <= len(refused) < len(view.loads) - len(closed := self._closed_to(pod)):
            over = [reason(key(metric)) for metric in view.hot_for(view.policy.class_of(pod)).metrics()]
            any_of_them = " or ".join(over + [reason(key(metric), ceiling=True) for metric in verdict.ceilings])
            # The scheduler has counted only the closed nodes that it passed on its way to this sample.
            return dict.fromkeys(closed, CLOSED_TO_THE_POD) | dict.fromkeys(refused, any_of_them)
        reasons = {metric: reason(key(metric)) for metric in set(refused.values())}
        by_node = {name: reasons[metric] for name, metric in refused.items()}
        return by_node | {name: reason(key(metric), ceiling=True) for name, metric in verdict.over_ceiling.items()}

    def _closed_to(self, pod: Pod) -> list[str]:
        """Return the nodes that the pod cannot have, however much room they have."""
        view, rules = self._view, pod.constraints
        if self._closed_as_of != view.node_rule_changes or len(self._closed) > _MOST_REMEMBERED:
            self._closed, self._closed_as_of = {}, view.node_rule_changes
        if (key := node_rules_key(rules)) not in self._closed:
            self._closed[key] = [name for name, load in view.loads.items() if broken_rule(rules, load.node)]
        return self._closed[key]
