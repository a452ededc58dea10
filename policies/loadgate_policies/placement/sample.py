"""kube-scheduler stops looking once it has found enough nodes that fit. An extender is offered only that sample."""

LEAST_SAMPLE = 100
STOCK_PERCENT = 0  # the scheduler then chooses by the cluster's size
# The protocol is paid for by the candidate, so we ask for the least. Up to 10,000 nodes, that is 100.
OUR_PERCENT = 1


def sample_size(nodes: int, percent: int) -> int:
    """For a scheduler with this `percentageOfNodesToScore`."""
    share = max(5, 50 - nodes // 125) if percent == STOCK_PERCENT else percent
    return min(nodes, max(LEAST_SAMPLE, nodes * share // 100))
