import time

from loadgate_annotator.writing.queue import WriteQueue
from loadgate_cluster.api.watching import Store, node_key
from loadgate_policies.model.readings import Reading
from tests.support.pure import node, policy


def test_nodes_are_handed_out_most_urgent_first():
    nodes, now = Store(node_key), time.time()
    for each in (node("changed", 0.3, at=now - 60), node("first"), node("crossing", 0.9, at=now - 60)):
        nodes.put(each)
    queue = WriteQueue(policy(), nodes, set)
    queue.expect("cpu")
    queue.deliver("cpu", {each.uid: Reading(0.5, now) for each in nodes.all()})
    assert [queue.take().node for _ in range(3)] == ["crossing", "first", "changed"]
    assert len(queue) == 0
