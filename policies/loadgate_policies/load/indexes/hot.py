"""The nodes that are over a threshold, for the pods of one class or of none."""

from collections import Counter


class HotNodes:
    def __init__(self) -> None:
        self.by_node: dict[str, str] = {}  # node → the metric that refuses it
        self._nodes_by_metric: Counter[str] = Counter()

    def put(self, name: str, metric: str | None) -> None:
        """`metric` is None for a node that is cool or gone."""
        if (before := self.by_node.pop(name, None)) is not None:
            self._nodes_by_metric[before] -= 1
            if not self._nodes_by_metric[before]:
                del self._nodes_by_metric[before]
        if metric:
            self.by_node[name] = metric
            self._nodes_by_metric[metric] += 1

    def metrics(self) -> list[str]:
        """Those that refuse some node, by name."""
        return sorted(self._nodes_by_metric)
