"""What a pod's owner asks for softly: preferred node affinity, preferred pod affinity and topology spread."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from loadgate_policies.model.nodes import Node

# The key of a requirement on the node's name. The leading space keeps it apart from every label.
NAME_FIELD = " metadata.name"
# The only label of a namespace that is known without reading the Namespace.
_NAMESPACE_NAME = "kubernetes.io/metadata.name"


class Requirement(NamedTuple):
    """One expression of a node affinity term or of a label selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, node: Node) -> bool:
        return self.accepts(node.name if self.key == NAME_FIELD else node.labels.get(self.key))

    def holds_for_each(self, nodes: Sequence[Node]) -> list[bool]:
        """Judge many nodes at once. Most of them share a few values, and each value is judged only once."""
        key = self.key
        values = [node.name if key == NAME_FIELD else node.labels.get(key) for node in nodes]
        accepted = {value: self.accepts(value) for value in set(values)}
        return list(map(accepted.__getitem__, values))

    def accepts(self, value: str | None) -> bool:
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            actual, limit = int(value or ""), int(self.values[0])
        except (ValueError, IndexError):
            return False
        return actual > limit if self.operator == "Gt" else actual < limit


class PodSelector(NamedTuple):
    """Selects pods by their labels, in the listed namespaces and in those that the namespace selector matches."""

    labels: tuple[Requirement, ...]
    namespaces: tuple[str, ...] = ()
    namespace_selector: tuple[Requirement, ...] | None = None

    def as_seen_from(self, namespace: str) -> "PodSelector":
        """Return the selector of a pod in this namespace. One that names no namespace means the pod's own."""
        is_complete = self.namespaces or self.namespace_selector is not None
        return self if is_complete else PodSelector(self.labels, (namespace,))

    @property
    def is_exact(self) -> bool:
        """False if it needs the labels of namespaces. `selects` then takes every namespace to have them."""
        return all(rule.key == _NAMESPACE_NAME for rule in self.namespace_selector or ())

    def selects(self, namespace: str, labels: Mapping[str, str]) -> bool:
        in_scope = namespace in self.namespaces or (
            self.namespace_selector is not None
            and all(rule.accepts(namespace) for rule in self.namespace_selector if rule.key == _NAMESPACE_NAME)
        )
        return in_scope and all(rule.accepts(labels.get(rule.key)) for rule in self.labels)

    @property
    def required_label(self) -> tuple[str, str] | None:
        """A key and a value that every selected pod has, if there is such a label."""
        return next(((key, values[0]) for key, op, values in self.labels if op == "In" and len(values) == 1), None)


class NodeTerm(NamedTuple):
    """A term of preferred node affinity."""

    weight: int
    requirements: tuple[Requirement, ...]


class PodTerm(NamedTuple):
    """A term of preferred pod affinity or, if its weight is negative, of preferred pod anti-affinity."""

    weight: int
    topology_key: str
    selector: PodSelector

    def as_seen_from(self, namespace: str) -> "PodTerm":
        return PodTerm(self.weight, self.topology_key, self.selector.as_seen_from(namespace))


class SpreadConstraint(NamedTuple):
    """A topology spread constraint with `whenUnsatisfiable: ScheduleAnyway`."""

    topology_key: str
    max_skew: int
    labels: tuple[Requirement, ...]
    match_label_keys: tuple[str, ...] = ()
    honours_node_affinity: bool = True
    honours_taints: bool = False

    def selector_of(self, namespace: str, labels: Mapping[str, str]) -> PodSelector:
        """Return the selector of the pods that count for a pod with this namespace and these labels."""
        own = (Requirement(key, "In", (labels[key],)) for key in self.match_label_keys if key in labels)
        return PodSelector((*self.labels, *own), (namespace,))


class Preferences(NamedTuple):
    nodes: tuple[NodeTerm, ...] = ()
    pods: tuple[PodTerm, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
