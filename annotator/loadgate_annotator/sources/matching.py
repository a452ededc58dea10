"""Which node a series is about: by a whole name or address, never by a prefix."""

import ipaddress
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from loadgate_policies.model.nodes import Node

# In order of trust. `instance` is last because it names the exporter, which need not be the node.
NODE_LABELS = ("node", "kubernetes_node", "nodename", "node_name", "host", "hostname", "instance")


def _canonical(text: str) -> str:
    text = text.lower().removesuffix(".")
    if ":" in text:
        with suppress(ValueError):
            return ipaddress.IPv6Address(text).compressed
    return text


class NodeIndex:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self._owners: dict[str, str | None] = {}
        names = {}
        for node in nodes:
            names[_canonical(node.name)] = node.name
            for alias in (*node.addresses, node.labels.get("kubernetes.io/hostname", "")):
                key = _canonical(alias)
                # An address that two nodes share names neither.
                self._owners[key] = node.name if self._owners.get(key, node.name) == node.name else None
        self._owners.update(names)
        self._owners.pop("", None)

    def find(self, value: str) -> str | None:
        """`value` is a name or an address, perhaps with a port: `[::1]:9100`, `node-1:metrics`."""
        if value.startswith("["):
            value = value[1:].partition("]")[0]
        elif value.count(":") == 1:
            value = value.partition(":")[0]
        return self._owners.get(_canonical(value))


def match(
    index: NodeIndex, series: Sequence[Mapping[str, str]], node_label: str | None
) -> tuple[list[str | None], str | None]:
    """Each series' node, and the label that matched most."""
    if node_label:
        labels = [node_label]
    else:
        labels = _ranked(index, series, NODE_LABELS) or _ranked(index, series, sorted(set().union(*series)))[:1]
    used: Counter[str] = Counter()
    nodes = []
    for one in series:
        node = None
        for label in labels:
            if label in one:
                node = index.find(one[label])
                used[label] += node is not None
                # A series that names some other node is about that node, even if its address is also one
                # of ours: clusters in one store often share a private range.
                if node or label != "instance":
                    break
        nodes.append(node)
    return nodes, next((label for label, count in used.most_common(1) if count), None)


def _ranked(index: NodeIndex, series: Sequence[Mapping[str, str]], labels: Iterable[str]) -> list[str]:
    """The labels that name any node, those that tell most nodes apart first."""
    reach = {label: len({index.find(one[label]) for one in series if label in one} - {None}) for label in labels}
    return sorted((label for label in reach if reach[label]), key=lambda label: -reach[label])
