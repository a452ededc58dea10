"""Whether a pod would preempt only because of us. Where the stock scheduler evicts nobody, neither may we."""

from collections.abc import Callable, Collection

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.placement.capacity import room_by_requests

# The scheduler asks about preemption in the same try as the filter, or not at all. A refusal this fresh is of that
# try. An older one may be too, on a busy scheduler, so it counts if one of its nodes still has room.
_SAME_TRY = 0.5
_PERHAPS_SAME_TRY = 30.0


def fits_but_for_us(
    view: LoadView, uid: str, describe: Callable[[], ConstrainedPod], full: Collection[str], now: float
) -> bool:
    """`full` are nodes on which the scheduler would have to evict. `describe` gives the pod's constraints."""
    wait = view.waits.get(uid)
    fitted = {name for name in (wait.fits_on if wait else ()) if name in view.loads and name not in full}
    age = now - wait.filtered_at if wait and wait.filtered_at is not None else None
    if fitted and age is not None and age <= _SAME_TRY:
        return True
    names = fitted if age is not None and age <= _PERHAPS_SAME_TRY else fitted & view.tainted
    if not names and not view.tainted:
        return False
    subject = describe()
    # A tainted node never reaches the filter, so we judge it ourselves if we know all of the pod's constraints.
    if not subject.constraints.left_out:
        names |= view.tainted.difference(full)
    nodes = [node for name in names if subject.suits(node := view.loads[name].node, despite_our_taint=True)]
    return any(room_by_requests(node, view.residents.requested_on(node.name), subject.pod) for node in nodes)
