"""Describes a pool as an autoscaler sees it: what its nodes use, and which kind of node to ask for."""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from loadgate_policies.load.pod_index import PodIndex
from loadgate_policies.model.affinity import Requirement
from loadgate_policies.model.constraints import Constraints, Toleration
from loadgate_policies.model.nodes import CONTROL_PLANE_LABEL, POOL_LABELS, Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource, Resources
from loadgate_policies.model.readings import examine
from loadgate_policies.placement.node_rules import broken_rule
from loadgate_policies.policy.schema import Policy
from loadgate_policies.sizes.kinds import Sizing

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_MAX_STALE = 0.2  # a share of the nodes


@dataclass
class NodePool:
    """The nodes of one pool at one moment. `pods` has the running pods of the whole cluster."""

    policy: Policy
    nodes: Sequence[Node]
    pods: PodIndex
    sizing: Sizing
    min_node_age: float
    now: float

    @cached_property
    def usual(self) -> Node:
        """A node of the pool's most common kind. Of kinds that are as common, the one with the oldest node counts."""
        oldest_first = sorted(self.nodes, key=lambda node: (bool(node.out_of_service), node.created))
        kinds = Counter(map(self._kind_of, oldest_first))
        return max(oldest_first, key=lambda node: kinds[self._kind_of(node)])

    def _kind_of(self, node: Node) -> tuple[str | None, ...]:
        return tuple(node.labels.get(key) for key in (*self._keys_of_pools, INSTANCE_TYPE))

    @cached_property
    def _keys_of_pools(self) -> list[str]:
        """The labels that decide a node's pool. A node that has the same values for them is in the same pool."""
        selectors = [pool.node_selector for pool in self.policy.pools]
        own = {key for each in selectors for key in (*each.labels, *(rule.key for rule in each.expressions))}
        return sorted(own | {*POOL_LABELS, "kubernetes.io/os"})

    @cached_property
    def constraints(self) -> Constraints:
        """The node affinity and the tolerations of the pool's placeholders.

        They name the instance type, or Karpenter would buy the smallest one. The pool's larger types will do as well,
        which lets an autoscaler go on when one is sold out.
        """
        labels = self.usual.labels
        rules = [
            Requirement(key, "In", (labels[key],)) if key in labels else Requirement(key, "DoesNotExist")
            for key in self._keys_of_pools
            if key in labels or not (self.usual.provider_pool and key in POOL_LABELS)
        ]
        rules.append(Requirement(CONTROL_PLANE_LABEL, "DoesNotExist"))
        if INSTANCE_TYPE in labels:
            # Nodes of one type differ a little in their memory.
            least = Resources(*(0.95 * amount for amount in self.usual.capacity))
            large = (node for node in self.nodes if all(map(operator.ge, node.capacity, least)))
            types = {node.labels[INSTANCE_TYPE] for node in large if INSTANCE_TYPE in node.labels}
            rules.append(Requirement(INSTANCE_TYPE, "In", tuple(sorted(types))))
        alike = (node for node in self.nodes if self._kind_of(node) == self._kind_of(self.usual))
        tolerations = set.intersection(*map(_tolerations_for, alike))
        return Constraints(node_affinity=(tuple(rules),), tolerations=tuple(sorted(tolerations)))

    @cached_property
    def suitable(self) -> list[Node]:
        """The nodes that a placeholder can be on, smallest first."""
        found = (node for node in self.nodes if not node.out_of_service and not broken_rule(self.constraints, node))
        return sorted(found, key=lambda node: node.capacity)

    @cached_property
    def others(self) -> list[Node]:
        """The other nodes that take pods. They carry their part of the load, and no placeholder keeps them."""
        suitable = {node.name for node in self.suitable}
        return [node for node in self.nodes if not node.why_draining and node.name not in suitable]

    @cached_property
    def working(self) -> list[Node]:
        """The nodes whose readings count: they are past their start, and run more than DaemonSets."""
        old_enough = (node for node in self.nodes if node.ready and self.now - node.created >= self.min_node_age)
        return [node for node in old_enough if self._workload_pods(node)]

    @cached_property
    def thresholds(self) -> dict[Resource, tuple[str, float]]:
        """The most up-to-date metric of each resource that has a threshold in this pool, with that threshold."""
        policy, labels, found = self.policy, self.usual.labels, dict[Resource, tuple[str, float]]()
        for resource in RESOURCES:
            for name in policy.metrics_of(resource):
                threshold, selector = policy.threshold(name, policy.pool_of(labels)), policy.metrics[name].node_selector
                if threshold and selector.selects(labels):
                    found.setdefault(resource, (name, min(1.0, threshold)))
        return found

    def use(self) -> Resources | None:
        """Return the cores and bytes in use, or None if too many readings are missing.

        A node that is new or unused counts only for its pods. Its own start-up load is then left out, and a formula
        that reads every node as busy does not ask for yet more nodes while those that it got stand empty.
        """
        working, total = {node.name for node in self.working}, dict.fromkeys(RESOURCES, 0.0)
        # A pod that relief is moving would otherwise count twice, together with its replacement.
        pods = [pod for node in self.nodes for pod in self._workload_pods(node) if not pod.release]
        for resource, (metric, _) in self.thresholds.items():
            amounts = {node.name: self._reading(node, resource, metric) for node in self.nodes}
            if sum(amounts[name] is None for name in working) > _MAX_STALE * len(working):
                return None
            for node in self.nodes:
                if (amount := amounts[node.name]) is None or node.name not in working:
                    amount = min(self.size_of(self._workload_pods(node)).of(resource), amount or math.inf)
                total[resource] += amount
            # Readings trail by minutes and stop at 100%. The sizes that have been learned do neither.
            total[resource] = max(total[resource], self.sizing.learned_use(pods, resource))
        return Resources(*total.values())

    def use_of_pods(self) -> Resources:
        """Return what the pods' sizes add up to. This does not depend on the formulas for nodes."""
        return self.size_of([pod for node in self.nodes for pod in self.pods.on(node.name) if not pod.is_placeholder])

    def size_of(self, pods: Sequence[Pod]) -> Resources:
        return Resources(*(sum(self.sizing.measured(pod, each).backed for pod in pods) for each in RESOURCES))

    def nodes_filled_by_requests(self) -> int:
        requested = [self.pods.requested_on(node.name) for node in self.nodes]
        cores, memory = (amount or math.inf for amount in self.usual.allocatable)
        shares = sum(each.cpu for each in requested) / cores, sum(each.memory for each in requested) / memory
        return max(1, math.ceil(max(shares)))

    def placeholders_for(self, resource: Resource, capacity: float) -> int:
        """Return how many placeholders give the pool this capacity, whichever of the suitable nodes they are on."""
        lacking = capacity - sum(node.capacity.of(resource) for node in self.others)
        for count, node in enumerate(self.suitable):
            if lacking <= 0:
                return count
            lacking -= node.capacity.of(resource)
        return len(self.suitable) + max(0, math.ceil(lacking / (self.usual.capacity.of(resource) or math.inf) - 1e-9))

    def _workload_pods(self, node: Node) -> list[Pod]:
        return [pod for pod in self.pods.on(node.name) if not (pod.of_daemon_set or pod.is_placeholder)]

    def _reading(self, node: Node, resource: Resource, metric: str) -> float | None:
        text, max_age = node.annotations.get(self.policy.key(metric)), self.policy.metrics[metric].max_age
        reading, state = examine(text, max_age=max_age, is_share=True, now=self.now)
        return min(1.0, reading.value) * node.capacity.of(resource) if reading and state == "fresh" else None


def _tolerations_for(node: Node) -> set[Toleration]:
    return {
        Toleration(each.get("key") or "", "Equal", each.get("value") or "", each.get("effect") or "")
        for each in node.lasting_taints
        if each.get("effect") != "PreferNoSchedule"
    }
