"""`annotator --once`: run each query once, write what came back, and say whether all went well."""

import time
from concurrent.futures import ThreadPoolExecutor

from loadgate_annotator.annotating import WORKERS
from loadgate_annotator.connection import Connection
from loadgate_annotator.nodes import NodeStore, Patch, annotation_patch
from loadgate_annotator.querying import collect
from loadgate_cluster import logs
from loadgate_cluster.client import ApiError, Cluster
from loadgate_policies.errors import Failure
from loadgate_policies.objects import Node
from loadgate_policies.policy import Policy
from loadgate_policies.writing import plan_write


def annotate_once(policy: Policy, cluster: Cluster, connection: Connection, *, patch_rate: float) -> None:
    store = NodeStore(cluster, rate=patch_rate)
    store.watch.list()
    with ThreadPoolExecutor(len(policy.metrics)) as pool:
        results = pool.map(lambda name: collect(connection, policy, name, store) or {}, policy.metrics)
        measured = dict(zip(policy.metrics, results, strict=True))

    def change(node: Node) -> Patch | None:
        readings = {name: by_uid[node.uid] for name, by_uid in measured.items() if node.uid in by_uid}
        write = plan_write(policy, node, readings, now=time.time(), everything=True)
        return annotation_patch(write.annotations) if write else None

    def annotate(node: Node) -> Node | ApiError | None:
        try:
            return store.update(node.name, change)
        except ApiError as error:
            return error

    with ThreadPoolExecutor(WORKERS) as pool:
        outcomes = list(pool.map(annotate, store.all()))
    logs.info("annotated", nodes=sum(isinstance(outcome, Node) for outcome in outcomes), of=len(outcomes))
    if errors := [outcome for outcome in outcomes if isinstance(outcome, ApiError)]:
        raise Failure(f"{len(errors)} of {len(outcomes)} nodes were not annotated: {errors[0]}")
    if empty := [name for name, readings in measured.items() if not readings]:
        raise Failure(f"no node got a reading of {', '.join(empty)}; `loadgate check` says why")
