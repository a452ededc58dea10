"""`annotator --once`: run each query once, write what came back, and say whether all went well."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry

from loadgate_annotator.controllers.pods import BoundPods
from loadgate_annotator.controllers.sizes import Learning
from loadgate_annotator.controllers.taints import NO_LONGER_HOT, lift_taints
from loadgate_annotator.sources.collecting import Collector
from loadgate_annotator.sources.protocol import Source
from loadgate_annotator.writing.patches import Patch, Patcher, annotation_patch, listed_nodes
from loadgate_annotator.writing.workers import WORKERS
from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.watching import Watch
from loadgate_policies.errors import Failure
from loadgate_policies.model.nodes import Node
from loadgate_policies.policy.schema import Policy
from loadgate_policies.upkeep.rounds import readings_of
from loadgate_policies.upkeep.taints.rules import wants_taint
from loadgate_policies.upkeep.writes import plan_write


def annotate_once(policy: Policy, cluster: Cluster, source: Source, *, namespace: str, patch_rate: float) -> None:
    nodes = listed_nodes(cluster)
    patcher = Patcher(cluster, nodes, rate=patch_rate, release=lambda: policy.name)
    collector = Collector(source, nodes, CollectorRegistry())
    with ThreadPoolExecutor(len(policy.metrics)) as pool:
        results = dict(zip(policy.metrics, pool.map(partial(collector.collect, policy), policy.metrics), strict=True))
    measured = {name: result.readings or {} for name, result in results.items()}

    def change(node: Node) -> Patch | None:
        write = plan_write(policy, node, readings_of(node, measured), now=time.time(), everything=True)
        return annotation_patch(write.annotations) if write else None

    def annotate(node: Node) -> Node | ApiError | None:
        try:
            return patcher.update(node.name, change)
        except ApiError as error:
            return error

    with ThreadPoolExecutor(WORKERS) as pool:
        outcomes = list(pool.map(annotate, nodes.all()))
    logs.info("annotated", nodes=sum(isinstance(outcome, Node) for outcome in outcomes), of=len(outcomes))
    if not policy.name:
        keep = partial(wants_taint, policy, claimants=[], now=time.time())
        lift_taints(cluster, patcher, NO_LONGER_HOT, keep)
    Learning(cluster, namespace, source, BoundPods(cluster, _list), _list).step(policy)
    if errors := [outcome for outcome in outcomes if isinstance(outcome, ApiError)]:
        raise Failure(f"{len(errors)} of {len(outcomes)} nodes were not annotated: {errors[0]}")
    # A metric for a pool that has no nodes just now lacks nothing.
    idle = {name for name, result in results.items() if result.nodes == 0 and policy.metrics[name].node_selector}
    if empty := [name for name, readings in measured.items() if not readings and name not in idle]:
        raise Failure(f"no node got a reading of {', '.join(empty)}; `loadgate check` says why")


def _list(watch: Watch[Any]) -> bool:
    try:
        watch.list()
    except ApiError as error:
        logs.warning("cannot learn sizes; going on without them", error=error)
        return False
    return True
