"""kube-scheduler stops looking once it has found enough nodes that fit. An extender is offered only that sample."""

LEAST_SAMPLE = 100
STOCK_PERCENT = 0  # with this value the scheduler chooses the percentage by the cluster's size


def sample_size(nodes: int, percent: int) -> int:
    """Return how many nodes a scheduler with this `percentageOfNodesToScore` looks for."""
    share = max(5, 50 - nodes // 125) if percent == STOCK_PERCENT else percent
    return min(nodes, max(LEAST_SAMPLE, nodes * share // 100))
