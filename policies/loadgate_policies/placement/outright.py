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


def choose_outright(view: LoadView, board: Scoreboard, pod: Pod, passed: Sequence[str], sample: int) -> str | None:
    """For a pod in a burst. None leaves the choice to the scheduler."""
    if len(passed) < 2 or not (_is_set_for_speed(view, sample) and _takes_any_node(view, pod)):
        return None
    if (raw := raw_scores(view, board, pod, passed, crowding_of(view, pod, passed))) is None:
        return None
    best = view.loads.get(passed[int(raw.argmax())])
    return None if best is None or best.node.is_discouraged else best.node.name


def _is_set_for_speed(view: LoadView, sample: int) -> bool:
    """With a larger sample, or a shortlist that holds all of it, the user has asked for a choice."""
    wants_whole_sample = (view.policy.scoring.shortlist or 0) >= LEAST_SAMPLE
    return len(view.loads) >= BIG_CLUSTER and sample == LEAST_SAMPLE and not wants_whole_sample


def _takes_any_node(view: LoadView, pod: Pod) -> bool:
    """A pod whose last try failed may have been turned down by a later extender."""
    return pod.traits.indifferent and not pod.pending_message and not exemption(view.policy, pod)
