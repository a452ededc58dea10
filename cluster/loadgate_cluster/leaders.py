"""Who holds the Leases of an installation, for the reports."""

from contextlib import suppress
from typing import NamedTuple

from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.installed import Installed
from loadgate_cluster.runtime.liveness import SchedulerLease
from loadgate_policies.model.keys import DEFAULT_SCHEDULER
from loadgate_policies.placement.routing import Liveness


class Leader(NamedTuple):
    lease: str  # namespace/name
    holder: str | None
    live: bool


def leader_of(cluster: Cluster, places: list[str], *, required: bool) -> Leader | None:
    """By the first of these Leases that anyone has held. If there is none, a `required` leader is dead."""
    for place in places:
        namespace, _, name = place.partition("/")
        lease = SchedulerLease(cluster, "", namespace, name)
        liveness = lease.look_once()
        if lease.was_held:
            return Leader(place, lease.holder, liveness is Liveness.LIVE)
    return Leader(places[0], None, False) if required else None


def scheduler_leader(cluster: Cluster, scheduler: str, installed: Installed | None, namespace: str) -> Leader | None:
    """None if no Lease tells, as for a scheduler without leader election."""
    if installed and installed.scheduler_name == scheduler and installed.scheduler_lease:
        return leader_of(cluster, [installed.scheduler_lease], required=True)
    if scheduler == DEFAULT_SCHEDULER:
        places = ["kube-system/kube-scheduler"]
    else:
        # Where `scheduler-config` and the chart put it.
        home = installed.namespace if installed else namespace
        places = [f"{home}/{scheduler}-scheduler", f"kube-system/{scheduler}-scheduler"]
    with suppress(ApiError):
        return leader_of(cluster, places, required=False)
    return None
