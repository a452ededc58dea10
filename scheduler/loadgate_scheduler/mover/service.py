"""Puts the mover together and runs it."""

from loadgate_cluster.api.client import Cluster
from loadgate_cluster.runtime.leases import Election
from loadgate_cluster.runtime.reloading import PolicyFile
from loadgate_cluster.runtime.service import Service
from loadgate_cluster.state import ClusterState
from loadgate_scheduler.mover.moving import STEP, Mover, SchedulerLeases


def run_mover(
    policy_file: PolicyFile,
    cluster: Cluster,
    *,
    namespace: str,
    listen: str,
    scheduler_name: str,
    scheduler_leases: SchedulerLeases,
    election: Election | None,
) -> None:
    service = Service(cluster)
    service.listen(listen, "--listen")
    state = ClusterState(cluster, namespace, service.watching)

    def leading() -> bool:
        return not service.stopped.is_set() and (election is None or election.leading())

    def ready() -> bool:
        parts = state.nodes, state.bound_pods, state.pending_pods
        return policy_file.knows_of_pause and all(part.synced.is_set() for part in parts)

    mover = Mover(policy_file, state, scheduler_name, scheduler_leases, leading, service.registry)
    service.gauge("loadgate_mover_leader", "1 on the mover that may evict.", leading)
    policy_file.follow(service, state.pauses, mover.set_policy)
    service.every(STEP, "moving pods", mover.step, when=ready)
    if election:
        service.every(0.5, "election", election.step, when=ready)
    for part in (state.nodes, state.bound_pods, state.pending_pods):
        part.sync()
    try:
        service.run(ready=ready)
    finally:
        if election:
            election.resign()
