"""How many placeholders a pool gets. A node has ten cores, and is to run at 85% of 70%, so it holds 5.95."""

from dataclasses import replace

import pytest

from loadgate_policies.autoscale.needs import Asked, Needs
from loadgate_policies.autoscale.pools import INSTANCE_TYPE
from loadgate_policies.model.constraints import Toleration
from loadgate_policies.model.pods import Release
from loadgate_policies.placement.node_rules import broken_rule
from loadgate_policies.sizes.kinds import Sizing
from loadgate_policies.sizes.table import Learned
from tests.support.pure import GI, NOW, deployment, node, pod, policy


class Cluster:
    """Plays the annotator's rounds, a minute apart, and an autoscaler that adds each node at once."""

    def __init__(self, *loads, requested=4, **settings):
        self.policy, self.now, self.needs, self.asked = policy(**{"autoscale": {}} | settings), NOW, Needs(), {}
        self.nodes, self.pods, self.waiting, self.learned = {}, [], [], {}
        for load in loads:
            self.add(load, requested=requested)

    def add(self, cpu, *, requested=None, memory=0.1, pool="general", kind="medium", created=0.0, labels=(), **fields):
        name, labels = f"n{len(self.nodes)}", {"agentpool": pool, INSTANCE_TYPE: kind, **dict(labels)}
        self.nodes[name] = {"cpu": cpu, "memory": memory, "labels": labels, "created": created, **fields}
        self.pods += [pod(f"on-{name}", requested, of="web", node=name)] if requested else []

    def read(self, cpu):
        for fields in self.nodes.values():
            fields["cpu"] = cpu

    def run(self, minutes=2, pool="general"):
        for _ in range(minutes):
            self.now += 60
            nodes = [node(name, at=self.now, **fields) for name, fields in self.nodes.items()]
            sizing = Sizing(self.learned, largest=nodes[0].capacity)
            self.decisions = self.needs.decide(
                self.policy, nodes, self.pods, self.waiting, sizing, self.asked, self.now
            )
            self.asked = {name: each.asked for name, each in self.decisions.items()}
        return self.asked[pool].replicas

    def grow(self, minutes, cpu, requested=None):
        for _ in range(minutes):
            for _ in range(self.run(1) - len(self.nodes)):
                self.add(cpu, requested=requested, created=self.now)
        return len(self.nodes)

    @property
    def need(self):
        return self.decisions["general"].need


def test_a_pool_asks_for_the_nodes_that_hold_its_load_at_the_target():
    cluster = Cluster(0.9, 0.9, 0.6)
    assert (cluster.run(1), cluster.run(1)) == (0, 5)
    need = cluster.need
    assert (need.nodes, need.needed, need.resource, need.limit) == (3, 5, "cpu", "autoscaler")
    assert need.reason == "it lately used 24.0 cores, and its nodes are to run at 60%"


def test_memory_and_waiting_pods_count_and_each_pool_is_judged_alone():
    cluster = Cluster(0.5, 0.5)
    for _ in range(3):
        cluster.add(0.1, memory=0.9, pool="data", requested=4)
    assert (cluster.run(), cluster.run(0, "data"), cluster.decisions["data"].need.resource) == (2, 4, "memory")
    on_general = replace(pod().constraints, node_selector={"agentpool": "general"})
    cluster.waiting = [pod(f"job-{n}", 2, constraints=on_general) for n in range(2)]
    cluster.waiting.append(pod("boastful", 0.001, declared={"cpu": 10}, constraints=on_general))
    assert (cluster.run(), cluster.run(0, "data")) == (3, 4)


def test_a_new_node_is_kept_for_half_an_hour_even_if_requests_fall():
    cluster = Cluster(*[0.9] * 4)
    assert cluster.grow(3, 0.0) == 7
    cluster.pods = [pod("last", 1, of="web", node="n0")]
    assert (cluster.run(25), cluster.run(10)) == (7, 2)


def test_a_pod_that_is_being_moved_and_its_replacement_count_once():
    cluster = Cluster(0.5, 0.5)
    cluster.learned = {deployment("web"): Learned({"cpu": 5, "memory": GI}, NOW)}
    cluster.pods.append(pod("moved", 4, of="web", node="n0", release=Release("", NOW, "", "")))
    assert cluster.run() == 2


def test_a_spike_that_is_shorter_than_after_adds_no_node():
    cluster = Cluster(0.5, 0.5, autoscale={"after": "3m"})
    cluster.run(5)
    cluster.read(1.0)
    assert (cluster.run(3), cluster.run(1)) == (2, 4)


def test_a_new_node_is_kept_for_half_an_hour_and_an_old_one_for_ten_minutes():
    cluster = Cluster(0.9, 0.9)
    assert cluster.grow(2, 0.1) == 4
    cluster.read(0.1)
    assert (cluster.run(29), cluster.run(1)) == (4, 1)
    cluster = Cluster(0.5, 0.5, 0.5)
    assert cluster.run(15) == 3
    cluster.read(0.1)
    assert (cluster.run(10), cluster.run(1)) == (3, 1)


@pytest.mark.parametrize(("load", "replicas"), [(0.38, 3), (0.36, 2)])
def test_a_node_is_given_up_only_if_the_rest_stay_well_under_the_target(load, replicas):
    cluster = Cluster(load, load, load)
    cluster.asked = {"general": Asked(3)}
    assert (cluster.run(10), cluster.run(1)) == (3, replicas)


@pytest.mark.parametrize(("requested", "nodes"), [(None, 16), (0.1, 20)], ids=["they stand empty", "they get pods"])
def test_a_formula_that_reads_every_node_as_busy_at_most_doubles_a_pool(requested, nodes):
    cluster = Cluster(*[0.9] * 10, requested=8)
    cluster.learned = {deployment("web"): Learned({"cpu": 1, "memory": GI}, NOW)}
    assert cluster.grow(180, 0.9, requested) == nodes
    assert cluster.need.limit == ("doubling" if requested else None)


def test_a_pool_grows_past_double_if_its_pods_account_for_the_load_but_not_past_max_nodes():
    cluster = Cluster(1.0, 1.0, autoscale={"maxNodes": 6})
    cluster.learned = {deployment("web"): Learned({"cpu": 10, "memory": GI}, NOW)}
    assert cluster.grow(60, 1.0, requested=1) == 6 and cluster.need.limit == "maxNodes"


@pytest.mark.parametrize("change", ["stale", "shadow"])
def test_stale_readings_and_shadow_mode_change_no_number(change):
    for load in (0.05, 1.0):
        cluster = Cluster(0.5, 0.5, 0.5)
        assert cluster.run() == 3
        cluster.read(None if change == "stale" else load)
        cluster.policy = cluster.policy.in_shadow() if change == "shadow" else cluster.policy
        assert cluster.run(60) == 3 and (cluster.need.needed is None) == (change == "stale")


def test_a_new_nodes_start_up_load_and_the_control_plane_do_not_count_and_an_idle_pool_may_go():
    cluster = Cluster(0.5)
    cluster.add(1.0, requested=0.1, created=NOW)
    cluster.add(1.0, requested=5, labels={"node-role.kubernetes.io/control-plane": ""})
    cluster.add(0.05, pool="batch")
    assert (cluster.run(), cluster.need.nodes, cluster.run(0, "batch")) == (1, 2, 0)


@pytest.mark.parametrize("key", ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"])
def test_a_node_that_is_being_drained_does_not_stand_in_for_a_placeholder(key):
    cluster = Cluster(0.5, 0.5, 0.5)
    cluster.add(0.0, taints=({"key": key, "effect": "NoSchedule"},))
    assert cluster.run(45) == 3


def test_in_a_pool_of_mixed_sizes_every_node_carries_its_part():
    cluster = Cluster(0.5, 0.5)
    cluster.add(0.5, requested=1, kind="small", cores=2)
    cluster.add(0.5, requested=1, kind="large", cores=40)
    assert (cluster.run(), cluster.need.needed, cluster.need.limit) == (3, 4, None)
    assert cluster.decisions["general"].constraints.node_affinity[0][-1].values == ("large", "medium")


def test_placeholders_go_only_to_their_own_pool_and_tolerate_only_its_lasting_taints():
    pools = [{"name": "general", "nodeSelector": {"tier": "web"}, "thresholds": {"cpu": "35%"}}]
    cluster, own = Cluster(pools=pools), {"key": "dedicated", "value": "web", "effect": "NoSchedule"}
    passing = {"key": "node.kubernetes.io/memory-pressure", "effect": "NoSchedule"}
    cluster.add(0.5, requested=4, pool="a", labels={"tier": "web"}, taints=(own,))
    cluster.add(0.5, requested=4, pool="a", labels={"tier": "web"}, taints=(own, passing))
    cluster.add(0.5, requested=4, pool="a")
    assert cluster.run() == 3
    constraints = {name: each.constraints for name, each in cluster.decisions.items()}
    assert constraints["general"].tolerations == (Toleration("dedicated", "Equal", "web", "NoSchedule"),)
    first, _, last = (node(name, **fields) for name, fields in cluster.nodes.items())
    assert [bool(broken_rule(constraints[pool], each)) for pool in ("general", "a") for each in (first, last)] == [
        False,
        True,
        True,
        False,
    ]
