"""Choosing a pod's node in the filter. Offered one node, kube-scheduler scores nothing and does not call again.

In a burst our best node is meant to win anyway, unless something is preferred for the pod. So where nothing is, and
speed matters, the other nodes are left out.
"""

from collections.abc import Sequence

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.refusing.exemptions import exemption
from loadgate_policies.placement.sample import LEAST_SAMPLE
from loadgate_policies.placement.scores.raw import raw_scores
from loadgate_policies.placement.scores.scoreboard import Scoreboard
from loadgate_policies.placement.scores.siblings import crowding_of

BIG_CLUSTER = 1000
# A pod that comes this soon after the last was placed has been queueing at the scheduler.
BURST_GAP = 0.02


def may_choose_outright(view: LoadView, pod: Pod, candidates: int) -> bool:
    """A larger sample or a shortlist is the user's own choice. After a failed try, another extender may have a say."""
    at_our_defaults = candidates == LEAST_SAMPLE and view.policy.scoring.shortlist is None
    first_try = not pod.pending_message
    is_big = len(view.loads) >= BIG_CLUSTER
    return at_our_defaults and is_big and first_try and pod.traits.indifferent and not exemption(view.policy, pod)


def best_alone(view: LoadView, board: Scoreboard, pod: Pod, names: Sequence[str]) -> Sequence[str]:
    """All of the names if no load is known, or if the scheduler may have reason to avoid the best."""
    if len(names) < 2 or (raw := raw_scores(view, board, pod, names, crowding_of(view, pod, names))) is None:
        return names
    best = view.loads.get(names[int(raw.argmax())])
    return names if best is None or best.node.is_discouraged else [best.node.name]
