"""The pods that are coming to or going from each node."""

from collections.abc import Mapping

from loadgate_policies.load.flight import Movement


class Ledger:
    def __init__(self) -> None:
        self._by_node: dict[str, dict[str, Movement]] = {}  # node → pod uid → movement
        self._node_of: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._node_of)

    def node_of(self, uid: str) -> str | None:
        return self._node_of.get(uid)

    def get(self, uid: str) -> Movement | None:
        return self._by_node[self._node_of[uid]][uid] if uid in self._node_of else None

    def on(self, node: str) -> Mapping[str, Movement]:
        return self._by_node.get(node, {})

    def put(self, uid: str, node: str, movement: Movement) -> None:
        if self.node_of(uid) != node:
            self.remove(uid)
        self._by_node.setdefault(node, {})[uid] = movement
        self._node_of[uid] = node

    def remove(self, uid: str) -> None:
        if (node := self._node_of.pop(uid, None)) is not None:
            del self._by_node[node][uid]
            if not self._by_node[node]:
                del self._by_node[node]
