import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgate_cluster.api.pods import pod_from_manifest
from loadgate_lab import manifests
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.model.pods import EvictionMarks
from loadgate_policies.model.workloads import Workload
from loadgate_policies.relief.planner import Replacement
from tests.support.hard_rules import must_avoid, must_be_near, must_spread, term, volume_in
from tests.support.preferences import HOST
from tests.support.pure import GI, NOW, pod, policy, policy_values
from tests.support.relief import Fleet


def fleet(**loads):
    return Fleet(**{"hot": 0.8, "cool": 0.2, "other": 0.6} | loads)


def rules_of(**spec):
    return pod_from_manifest(manifests.pod("", **spec)).constraints


def test_the_smallest_pod_that_is_enough_moves_and_the_figures_are_given():
    cluster = fleet()
    for name, cores in (("large", 3), ("enough", 1.5), ("only-under-the-threshold", 1.2)):
        cluster.deploy(name, cores, "hot", "other")
    (move,) = cluster.plan().moves
    assert (move.uid, move.source, move.target) == ("enough-0", "hot", "cool")
    assert move.figures() == "cpu is expected to go from 80% to 65% on hot, and from 20% to 35% on cool"


def test_of_pods_that_are_enough_the_lowest_priority_and_then_the_lowest_cost_goes():
    cluster = fleet()
    cluster.deploy("important", 1.5, "hot", "other", priority=10)
    cluster.deploy("costly", 2, "hot", "other", eviction=EvictionMarks(cost=5))
    cluster.deploy("cheap", 3, "hot", "other")
    assert cluster.moves() == [("cheap-0", "cool")]


def test_several_pods_move_if_none_is_enough_and_they_do_not_overfill_one_target():
    cluster = fleet(hot=0.9, cool=0.45, spare=0.46)
    for name, cores in (("a", 1.5), ("b", 1.2), ("c", 0.2)):
        cluster.deploy(name, cores, "hot", "other")
    assert cluster.moves() == [("a-0", "cool"), ("b-0", "spare")]


def test_a_pod_goes_by_its_own_use_and_not_its_workloads():
    cluster = fleet()
    odd, *_ = cluster.deploy("web", 0.3, "hot", "other", "other")
    assert not cluster.moves()
    cluster.measure(odd, 3)
    assert cluster.moves() == [("web-0", "cool")]
    cluster.measure(odd, 7)
    assert "and the limit is 65%" in cluster.plan().stuck["hot"]


@pytest.mark.parametrize(("cores", "moved"), [((0.5, 0.1), 1), ((0.3, 0.3), 2), ((0.3, 0.1), 0)])
def test_a_node_is_cooled_part_of_the_way_if_that_takes_off_the_margin(cores, moved):
    cluster = fleet(hot=0.95)
    for serial, each in enumerate(cores):
        cluster.deploy(f"app{serial}", each, "hot", "other")
    plan = cluster.plan()
    assert len(plan.moves) == moved and (moved or "would not take relief.margin, 5%, off it" in plan.stuck["hot"])


@pytest.mark.parametrize(("load", "is_moved"), [(1.0, True), (0.9, False)])
def test_only_for_a_saturated_node_may_the_target_come_up_to_its_threshold(load, is_moved):
    cluster = fleet(hot=load, cool=0.23)
    cluster.deploy("web", 4.5, "hot")
    plan = cluster.plan()
    reason = "the best, cool, would reach 68%, and the limit is 65% (its threshold less relief.margin, 5%)"
    assert bool(plan.moves) == is_moved and (is_moved or reason in plan.stuck["hot"])


def test_the_turns_go_to_the_nodes_with_the_most_excess():
    cluster = Fleet(policy(relief={"maxMoves": 3}), a=0.95, b=0.8, c=0.71, x=0.1, y=0.1)
    for serial, name in enumerate("aaabc"):
        cluster.deploy(f"app{serial}", 1.2, name)
    plan = cluster.plan()
    assert [move.source for move in plan.moves] == ["a", "a", "b"] and (plan.stuck.keys(), plan.waiting) == (
        {"c"},
        {"c"},
    )


@pytest.mark.parametrize(("relief", "is_moved"), [({}, False), ({"disposableVolumes": ["scratch"]}, True)])
def test_an_empty_dir_protects_its_pod_unless_the_policy_names_it(relief, is_moved):
    cluster = Fleet(policy(relief=relief), hot=0.8, cool=0.2)
    cluster.deploy("web", 2, "hot", eviction=EvictionMarks(empty_dirs=("scratch",)))
    plan = cluster.plan()
    assert bool(plan.moves) == is_moved and (is_moved or "emptyDir scratch would be lost" in plan.stuck["hot"])


@pytest.mark.parametrize(
    ("relief", "kind", "reason"),
    [({}, "Deployment", None), ({"minReplicas": 2}, "Deployment", "minReplicas"), ({}, "StatefulSet", "only replica")],
)
def test_a_lone_replica_moves_only_if_its_replacement_starts_first(relief, kind, reason):
    cluster = Fleet(policy(relief=relief | {"kinds": [kind]}), hot=0.8, cool=0.2)
    cluster.deploy("web", 2, "hot", workload=Workload("default", kind, "web"))
    plan = cluster.plan()
    assert reason in plan.stuck["hot"] if reason else plan.moves


def test_memory_is_relieved_too():
    cluster = fleet()
    cluster.read("hot", 0.1, 0.9)
    cluster.deploy("cpu", 0.5, "hot", "other")
    cluster.deploy("cache", 0.1, "hot", "other", memory=12 * GI)
    assert cluster.moves() == [("cache-0", "cool")]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"workload": Workload("default", "Job", "web")}, "batch work"),
        ({"of_daemon_set": True}, "DaemonSet"),
        ({"siblings": ""}, "no controller"),
        ({"workload": Workload("default", "StatefulSet", "web")}, "not in relief.kinds"),
        ({"labels": {"loadgate.io/relief": "disabled"}}, "labelled"),
        ({"priority": 2_000_000_000}, "system-critical"),
        ({"eviction": EvictionMarks("it has local storage")}, "local storage"),
        ({"eviction": EvictionMarks("it is marked", 3601)}, "marked"),
        ({"ignored": True}, "loadgate.io/ignore"),
        ({"scheduler": "volcano"}, "its scheduler is volcano"),
        ({"claims": ("unbound",)}, "cannot evaluate its volumes"),
        ({"started": NOW - 599}, "under 10m"),
        ({"restarted": NOW - 60}, "under 10m"),
        ({"constraints": rules_of(nodeSelector={"no": "node"})}, "no other node is open"),
        ({"constraints": rules_of(limits={"hugepages-2Mi": "2Mi"})}, "no other node has room"),
    ],
)
def test_a_pod_that_never_moves(fields, reason):
    cluster = fleet()
    cluster.deploy("web", 2, "hot", "other", **fields)
    plan = cluster.plan()
    assert not plan.moves and reason in plan.stuck["hot"]


def test_a_mark_for_a_time_ends():
    cluster = fleet()
    cluster.deploy("web", 2, "hot", "other", eviction=EvictionMarks("it is marked", 3600))
    assert cluster.moves()


@pytest.mark.parametrize(
    ("cores", "sibling", "reason"),
    [
        (None, {"node": "other", "ready": True}, "not been measured"),
        (2, {"node": "other"}, "siblings are ready"),
        (2, {}, "siblings are ready"),
        (2, {"node": "other", "ready": True, "terminating": True}, "siblings are ready"),
        (2, {"node": "other", "ready": True, "siblings": "another revision"}, "rolling out"),
    ],
)
def test_a_workload_that_cannot_spare_a_replica(cores, sibling, reason):
    cluster = fleet(other=0.1)
    cluster.deploy("web", cores, "hot")
    cluster.view.set_pod(other := pod("sibling", of="web", **sibling), NOW)
    cluster.pending = [] if other.node else [other]
    assert reason in cluster.plan().stuck["hot"]


@pytest.mark.parametrize(
    ("name", "fields", "reason"),
    [
        ("hot", {"cordoned": True}, "cordoned"),
        ("hot", {"taints": ({"key": "karpenter.sh/disrupted", "effect": "NoSchedule"},)}, "draining"),
        ("hot", {"do_not_disrupt": True}, "do-not-disrupt"),
        ("hot", {"labels": {"loadgate.io/relief": "disabled"}}, "labelled"),
        ("cool", {"ready": False}, "the best, other, would reach 80%, and the limit is 65%"),
        ("cool", {"taints": ({"key": "soon-gone", "effect": "PreferNoSchedule"},)}, "preferences"),
        ("cool", {"max_pods": 0}, "has room"),
    ],
)
def test_a_node_that_gives_or_takes_no_pod(name, fields, reason):
    cluster = fleet()
    cluster.read(name, {"hot": 0.8, "cool": 0.2}[name], **fields)
    cluster.deploy("web", 2, "hot", "other")
    assert reason in cluster.plan().stuck["hot"]


def test_no_zone_and_no_node_is_given_up():
    cluster = fleet()
    for name, cpu, zone in (("hot", 0.8, "a"), ("other", 0.2, "b"), ("cool", 0.1, "b")):
        cluster.read(name, cpu, labels={ZONE_LABEL: zone})
    cluster.deploy("web", 2, "hot", "other")
    assert "its share of the workload" in cluster.plan().stuck["hot"]
    cluster.read("same-zone", 0.4, labels={ZONE_LABEL: "a"})
    assert cluster.moves() == [("web-0", "same-zone")]


def test_its_preferences_and_other_pods_required_anti_affinity_are_kept():
    cluster, ssd = fleet(), {"key": "disk", "operator": "Exists"}
    for name, cpu in (("hot", 0.8), ("repels", 0.3), ("suits", 0.4)):
        cluster.read(name, cpu, labels={"disk": "ssd", "host": name})
    preferred = [{"weight": 1, "preference": {"matchExpressions": [ssd]}}]
    prefers = rules_of(affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}})
    term = {"topologyKey": "host", "labelSelector": {"matchLabels": {"app": "web"}}}
    repels = rules_of(affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    cluster.deploy("web", 2, "hot", "other", constraints=prefers, labels={"app": "web"})
    cluster.deploy("db", 0.1, "repels", constraints=repels)
    assert cluster.moves() == [("web-0", "suits")]


def zoned_fleet():
    cluster = Fleet(policy(relief={"kinds": ["Deployment", "StatefulSet"]}))
    for name, cpu in {"a1": 0.8, "a2": 0.4, "b1": 0.6, "b2": 0.1, "c1": 0.2}.items():
        cluster.read(name, cpu, labels={ZONE_LABEL: name[0], HOST: name})
    return cluster


@pytest.mark.parametrize(
    ("rule", "outcome"),
    [
        ({"topologySpreadConstraints": [must_spread("web")]}, "c1"),
        ({"affinity": must_avoid(term("web"))}, "c1"),
        ({"affinity": must_be_near(term("db", ZONE_LABEL))}, "a2"),
        ({"affinity": must_be_near(term("db"))}, "its pod affinity rules out the nodes that have room"),
    ],
)
def test_a_pod_with_hard_rules_moves_within_them(rule, outcome):
    cluster = zoned_fleet()
    cluster.deploy("db", 0.1, "a1", labels={"app": "db"})
    cluster.deploy("web", 2, "a1", "b1", constraints=rules_of(**rule), labels={"app": "web"})
    plan = cluster.plan()
    assert outcome in (plan.moves[0].target if plan.moves else plan.stuck["a1"])


@pytest.mark.parametrize(
    ("kind", "is_shareable", "has_neighbour", "is_moved"),
    [
        ("Deployment", True, True, True),
        ("Deployment", False, False, False),
        ("StatefulSet", False, False, True),
        ("StatefulSet", False, True, False),
    ],
)
def test_a_pod_moves_within_its_volumes_zone_unless_the_volume_stays_attached(
    kind, is_shareable, has_neighbour, is_moved
):
    cluster = zoned_fleet()
    cluster.view.topology.set_volume(volume_in("a", "data", is_shareable=is_shareable))
    cluster.deploy("web", 2, "a1", "b1", claims=("data",), workload=Workload("default", kind, "web"))
    cluster.deploy("backup", 0.1, "a1", claims=("data",) * has_neighbour)
    assert cluster.moves() == [("web-0", "a2")] * is_moved


def test_a_hard_spread_must_hold_while_both_pods_run():
    cluster = zoned_fleet()
    cluster.read("c1", 0.69, labels={ZONE_LABEL: "c", HOST: "c1"})
    cluster.read("b2", 0.69, labels={ZONE_LABEL: "b", HOST: "b2"})
    spread = rules_of(topologySpreadConstraints=[must_spread("web")])
    cluster.deploy("web", 2, "a1", "b1", constraints=spread, labels={"app": "web"})
    assert "its topology spread rules out" in cluster.plan().stuck["a1"]


def test_the_replacement_is_judged_as_the_api_server_would_make_it():
    cluster = fleet()
    for name, cores in (("refused", 1.5), ("resized", 1.6), ("fine", 3)):
        cluster.deploy(name, cores, "hot", "other")
    answers = {"refused-0": "its budget is used up", "resized-0": Replacement(pod(cpu=11, of="resized"))}
    cluster.vet = lambda each: answers.get(each.uid, Replacement(each))
    assert cluster.moves() == [("fine-0", "cool")]


def test_max_moves_and_one_replica_at_a_time():
    cluster = Fleet(policy(relief={"maxMoves": 2}), a=0.84, b=0.83, c=0.82, d=0.81, **dict.fromkeys("wxyz", 0.1))
    cluster.deploy("web", 2, "a", "b")
    cluster.deploy("api", 2, "c", "w")
    cluster.deploy("shop", 2, "d", "w")
    plan = cluster.plan()
    assert [move.uid for move in plan.moves] == ["web-0", "api-0"]
    assert "another replica is being moved" in plan.stuck["b"] and "maxMoves is 2" in plan.stuck["d"]


@pytest.mark.parametrize(("pool", "is_moved"), [("same", False), ("another", True)])
def test_stale_readings_stop_relief_only_in_their_own_pool(pool, is_moved):
    cluster = Fleet()
    for name, cpu, its_pool in (("hot", 0.8, "same"), ("cool", 0.2, "same"), ("silent", None, pool)):
        cluster.read(name, cpu, labels={"agentpool": its_pool})
    cluster.deploy("web", 2, "hot")
    plan = cluster.plan()
    assert bool(plan.moves) == is_moved and (is_moved or "no fresh reading" in plan.stuck["hot"])


@pytest.mark.parametrize(("age", "is_moved"), [(60, True), (600, False)])
def test_a_node_that_has_just_joined_does_not_stop_relief_for_lack_of_a_reading(age, is_moved):
    cluster = Fleet(hot=0.8, cool=0.2)
    cluster.read("new", None, created=cluster.now - age)
    cluster.deploy("web", 2, "hot")
    assert bool(cluster.moves()) == is_moved


def test_one_cool_node_is_enough_in_a_pool_that_is_mostly_hot():
    cluster = fleet(other=0.9, third=0.9)
    cluster.deploy("web", 2, "hot")
    assert cluster.moves() == [("web-0", "cool")]


def test_a_metric_that_no_pod_has_a_share_of_moves_nothing_and_closes_a_target():
    cluster = Fleet(policy(relief={}, metrics=policy_values()["metrics"] | {"disk": {"query": "q", "threshold": 10}}))
    for name, cpu, disk in (("hot", 0.8, 0), ("busy-disk", 0.1, 11), ("nearly", 0.1, 9.8), ("cool", 0.3, 0)):
        cluster.read(name, cpu, others={"disk": disk})
    cluster.deploy("web", 2, "hot", "busy-disk")
    assert cluster.moves() == [("web-0", "cool")] and "hot on disk" in cluster.plan().stuck["busy-disk"]


NODES = "abcdef"
DEPLOYMENTS = st.tuples(st.floats(0.1, 4), st.lists(st.sampled_from(NODES), min_size=1, max_size=5))


@given(st.lists(st.floats(0, 1), min_size=6, max_size=6), st.lists(DEPLOYMENTS, max_size=8))
def test_every_plan_keeps_its_promises(loads, deployments):
    loads = {name: round(load, 2) for name, load in zip(NODES, loads, strict=True)}
    cluster = Fleet(**loads)
    for serial, (cores, nodes) in enumerate(deployments):
        cluster.deploy(f"app{serial}", cores, *nodes)
    plan, hot = cluster.plan(), {name for name, load in loads.items() if load > 0.7}
    assert {move.source for move in plan.moves} == hot - plan.stuck.keys() and plan.stuck.keys() <= hot
    assert len({move.workload for move in plan.moves}) == len(plan.moves) <= 5
    for target in {move.target for move in plan.moves}:
        moves = [move for move in plan.moves if move.target == target]
        most = 0.7 if any(move.source_load > 0.9 for move in moves) else 0.65
        assert loads[target] + sum(move.use.cpu for move in moves) / 10 < most + 0.0001
    assert cluster.plan() == plan
