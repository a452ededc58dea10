"""The threads that take nodes from the queue and patch them."""

from loadgate_annotator.writing.patches import Patch, Patcher, annotation_patch
from loadgate_annotator.writing.queue import WriteQueue
from loadgate_annotator.writing.rivals import Rivals
from loadgate_cluster import logs
from loadgate_cluster.runtime.tasks import Tasks
from loadgate_policies.model.nodes import Node

WORKERS = 8


def start_workers(queue: WriteQueue, patcher: Patcher, rivals: Rivals, tasks: Tasks) -> None:
    for _ in range(WORKERS):
        tasks.keep_doing("annotating", lambda: _write_next(queue, patcher, rivals))


def _write_next(queue: WriteQueue, patcher: Patcher, rivals: Rivals) -> None:
    turn = queue.take()

    def change(node: Node) -> Patch | None:
        write = queue.write_for(turn, node)
        if write is None:
            return None
        rivals.expect(node, write.annotations)
        return annotation_patch(write.annotations)

    try:
        patcher.update(turn.node, change)
    except Exception as error:
        logs.recurring("annotating failed", node=turn.node, error=logs.describe(error))
        queue.failed(turn)
    else:
        queue.succeeded(turn)
