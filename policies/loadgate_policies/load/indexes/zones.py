"""Which zone each node is in. Nodes with no zone are in the zone None."""

from collections import Counter

from loadgate_policies.model.nodes import Node


class Zones:
    def __init__(self) -> None:
        self.of: dict[str, str | None] = {}
        self.sizes: Counter[str | None] = Counter()

    def put(self, node: Node) -> None:
        self.remove(node.name)
        self.of[node.name] = node.zone
        self.sizes[node.zone] += 1

    def remove(self, name: str) -> None:
        if name in self.of:
            zone = self.of.pop(name)
            self.sizes[zone] -= 1
            if not self.sizes[zone]:
                del self.sizes[zone]
