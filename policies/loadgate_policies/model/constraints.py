"""The few of kube-scheduler's own rules that we apply, so as not to count on nodes that a pod cannot use."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from loadgate_policies.model.keys import TAINT, TAINT_KEY
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod

OUR_TAINT = "autoscale taint"
VOLUMES = "volumes"  # among the rules that are left out
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
NAME_FIELD = " metadata.name"  # no label can have this key


class Toleration(NamedTuple):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def covers(self, taint: Mapping[str, str | None]) -> bool:
        if self.effect not in ("", taint.get("effect")) or self.key not in ("", taint.get("key")):
            return False
        return self.operator == "Exists" or self.value == (taint.get("value") or "")


class Requirement(NamedTuple):
    key: str
    operator: str
    values: Sequence[str] = ()

    def holds(self, node: Node) -> bool:
        value = node.name if self.key == NAME_FIELD else node.labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            have, bound = int(value or ""), int(self.values[0])
        except (ValueError, IndexError):
            return False
        return have > bound if self.operator == "Gt" else have < bound


@dataclass(frozen=True)
class Constraints:
    node_selector: Mapping[str, str] = field(default_factory=dict)
    # Required node affinity: any one term, all of whose requirements hold.
    terms: Sequence[Sequence[Requirement]] = ()
    tolerations: Sequence[Toleration] = ()
    devices: Sequence[str] = ()  # the extended resources that it asks for
    node_name: str = ""  # a manifest that gives one skips every scheduler
    # For people: what the pod asks for and the reports do not evaluate.
    left_out: Sequence[str] = ()

    @cached_property
    def fingerprint(self) -> str:
        return repr(self)

    @cached_property
    def pinned_to(self) -> Sequence[str] | None:
        """The only nodes that it can have, if its affinity names them, as a DaemonSet's does."""
        rules = self.terms[0] if len(self.terms) == 1 else ()
        return next((rule.values for rule in rules if (rule.key, rule.operator) == (NAME_FIELD, "In")), None)

    def obstacle(self, node: Node) -> str | None:
        """Why the pod cannot use the node, whatever its load and free room."""
        if not self.node_selector.items() <= node.labels.items():
            return "node selector"
        if self.terms and not any(term and all(rule.holds(node) for rule in term) for term in self.terms):
            return "node affinity"
        if not all(name in node.devices for name in self.devices):
            return "no such device"
        if self.node_name:
            evicts = any(each.get("effect") == "NoExecute" and not self.tolerates(each) for each in node.taints)
            return "nodeName" if node.name != self.node_name else "taint" if evicts else None
        if node.cordoned and not self.tolerates(_CORDON):
            return "cordoned"
        keys = {t.get("key") for t in node.taints if t.get("effect") != "PreferNoSchedule" and not self.tolerates(t)}
        if keys:
            return OUR_TAINT if keys == {TAINT_KEY} else "taint"
        return None

    def tolerates(self, taint: Mapping[str, str | None]) -> bool:
        return any(toleration.covers(taint) for toleration in self.tolerations)


@dataclass(frozen=True, slots=True)
class ConstrainedPod:
    """A pod with its constraints, which are too big to keep for every pod."""

    pod: Pod
    constraints: Constraints

    @property
    def needs(self) -> Hashable:
        """Equal for pods that can use the same nodes."""
        return self.constraints.fingerprint, self.pod.requests, self.pod.priority

    @property
    def tolerates_our_taint(self) -> bool:
        return self.constraints.tolerates(TAINT)

    def suited(self, nodes: Mapping[str, Node], *, despite_our_taint: bool = False) -> list[Node]:
        names = nodes if self.constraints.pinned_to is None else self.constraints.pinned_to
        found = (nodes[name] for name in names if name in nodes)
        return [node for node in found if self.suits(node, despite_our_taint=despite_our_taint)]

    def suits(self, node: Node, *, despite_our_taint: bool = False) -> bool:
        """Whether the pod could run on the node if that were empty and idle."""
        obstacle = self.constraints.obstacle(node)
        return (obstacle is None or (despite_our_taint and obstacle == OUR_TAINT)) and all(
            want <= have for want, have in zip(self.pod.requests, node.allocatable, strict=True)
        )
