"""Small versions of the closed loop's incidents. Nodes have 16 cores, and the policy is the default preset."""

from collections import Counter

import pytest

from loadgate_lab import manifests
from loadgate_policies.model.workloads import Workload
from loadgate_policies.policy.loading import load_policy
from loadgate_policies.sizes.table import Learned
from tests.support.pure import GI, NOW, amounts, declaring, node, pod, policy, policy_values
from tests.support.scheduler import Scheduler


def cluster(loads, table=None, memory=(0.1,) * 4, rules=None):
    nodes = [node(f"n{n}", *load, cores=16) for n, load in enumerate(zip(loads, memory, strict=False))]
    scheduler = Scheduler(nodes, rules or load_policy("default").policy)
    scheduler.view.set_sizes(table or {}, {})
    return scheduler


def hottest(loads, hosts, cores):
    assert None not in hosts
    return max(load + hosts.count(f"n{n}") * cores / 16 for n, load in enumerate(loads))


def test_services_that_were_learned_while_idle_do_not_all_start_on_one_node():
    loads, idle = (0.06, 0.14, 0.16, 0.18), amounts(**{f"s{n}": (0.02, GI / 4) for n in range(32)})
    scheduler = cluster(loads, idle, memory=(0.1, 0.24, 0.27, 0.3))
    options = {"cpu": "250m", "memory": "512Mi"}
    hosts = [scheduler.place(f"s{n}", metadata=manifests.replica_of(f"s{n}"), **options) for n in range(32)]
    assert hottest(loads, hosts, 1) <= 0.7


def test_a_cron_job_is_spread_by_its_requests_after_an_idle_run():
    loads = (0, 0.1, 0.1, 0.1)
    scheduler = cluster(loads, {Workload("default", "CronJob", "nightly"): Learned({"cpu": 0.1, "memory": GI}, NOW)})
    owner = manifests.owned_by("Job", "nightly-29972640")
    assert hottest(loads, [scheduler.place(f"run-{n}", cpu="2", metadata=owner) for n in range(16)], 2) == 0.6


def test_workers_do_not_get_their_heads_size():
    head, loads = pod(cpu=0.5, memory=2 * GI, workload=Workload("default", "RayCluster", "ray")), (0.08, 0.3, 0.35, 0.4)
    scheduler, owner = cluster(loads, {head.role: Learned({"cpu": 0.05}, NOW)}), manifests.owned_by("RayCluster", "ray")
    hosts = [scheduler.place(f"worker-{n}", cpu="2", memory="4Gi", metadata=owner) for n in range(10)]
    assert hottest(loads, hosts, 2) <= 0.7


def test_generous_requests_make_no_pod_wait_on_idle_nodes():
    scheduler, owner = cluster([0] * 4), manifests.owned_by("Job", "train")
    hosts = [scheduler.place(f"worker-{n}", cpu="3500m", metadata=owner) for n in range(16)]
    assert Counter(hosts) == dict.fromkeys(scheduler.names, 4)


@pytest.mark.parametrize(("limits", "placed"), [({"memory": "1Gi"}, True), (None, False)])
def test_a_limit_frees_a_revision_from_the_size_of_its_leaking_predecessor(limits, placed):
    metrics = policy_values()["metrics"]
    metrics["memory"]["ceiling"] = "95%"
    scheduler = cluster([0.1], amounts(web=(0.1, 85 * GI)), memory=[0.5], rules=policy(metrics=metrics))
    assert bool(scheduler.place(metadata=manifests.replica_of("web"), limits=limits)) == placed


def test_a_ceiling_counts_the_guessed_size_of_pods_in_flight():
    metrics = policy_values()["metrics"]
    metrics["cpu"]["ceiling"] = "75%"
    scheduler = cluster([0.4], rules=policy(metrics=metrics))
    assert [scheduler.place(f"pod-{n}", cpu="4") for n in range(2)] == ["n0", None]


def test_a_size_that_is_declared_above_the_limit_closes_no_node():
    scheduler = cluster([0.1])
    scheduler.place("agent", **declaring("10") | {"cpu": "50m", "limits": {"cpu": "50m"}})
    assert scheduler.place("another") == "n0"
