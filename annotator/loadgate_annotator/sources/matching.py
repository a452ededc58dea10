"""Which node a series is about: by a whole name or address, never by a prefix."""

import ipaddress
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from loadgate_policies.model.nodes import Node

# It is the exporter's address, as a rule, and that need not be the node which a series is about.
_EXPORTER = "instance"
# In order of trust.
NODE_LABELS = ("node", "kubernetes_node", "nodename", "node_name", "host", "hostname", _EXPORTER)
_MAX_LABELS = 64  # that are weighed against each other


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


def telling_labels(index: NodeIndex, series: Iterable[Mapping[str, str]]) -> list[str]:
    """The labels to go by, those that tell most nodes apart first."""
    named: dict[str, set[str]] = {label: set() for label in NODE_LABELS}
    for labels in series:
        for label, value in labels.items():
            if (label in named or len(named) < _MAX_LABELS) and (node := index.find(value)):
                named.setdefault(label, set()).add(node)
    ranked = sorted((label for label in named if named[label]), key=lambda label: -len(named[label]))
    usual = [label for label in ranked if label in NODE_LABELS]
    if set(usual) - {_EXPORTER}:
        return usual
    # Any other label may hold a node's name by chance, so it must tell more nodes apart than the address does.
    return [label for label in ranked[:1] if label != _EXPORTER] + usual


def match(index: NodeIndex, order: Sequence[str], labels: Mapping[str, str]) -> tuple[str | None, str | None]:
    """A series' node, and the label that named it. The exporter's address counts only when nothing else does."""
    present = [label for label in order if label in labels]
    if _EXPORTER in present and index.find(labels[_EXPORTER]) != labels[_EXPORTER]:
        present.sort(key=lambda label: label == _EXPORTER)
    # A series that names some other node is about that node, even if its address is also one of ours: clusters in
    # one store often share a private range.
    return (index.find(labels[present[0]]), present[0]) if present else (None, None)
