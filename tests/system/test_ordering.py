"""Preferences and failure domains on real schedulers. No node is hot, and loadgate must do as well as stock."""

from collections import Counter

import pytest

from loadgate_lab import manifests
from loadgate_lab.processes import wait_for
from loadgate_scheduler.configuration import scheduler_configuration
from tests.support.live import place, readings, report
from tests.support.preferences import MARKED, ZONE, away_from, prefers_nodes, spread

# `own` is a user's scheduler, in which loadgate has a quarter of its usual weight and the smallest sample.
ARMS = ("stock", "chart", "own")


@pytest.fixture(scope="module")
def extenders(control_plane):
    control_plane.start_scheduler({"profiles": [{"schedulerName": "stock"}]}, qps=500)
    started = {arm: control_plane.start_service("extender", "--scheduler-name", arm) for arm in ARMS[1:]}
    for arm, extender in started.items():
        configuration = scheduler_configuration(extender.url, scheduler_name=arm)
        if arm == "own":
            configuration["extenders"][0]["weight"] = configuration["percentageOfNodesToScore"] = 1
        control_plane.start_scheduler(configuration, qps=500)
    return started.values()


class Arm:
    """One scheduler with a namespace and a pool of nodes, all of its name."""

    def __init__(self, lab, name):
        self.lab, self.name = lab, name
        lab.cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    def node(self, name, cpu, labels=(), **spec):
        annotations, labels = readings(cpu=cpu, memory=0.3), {"arm": self.name, **dict(labels)}
        return manifests.node(f"{self.name}-{name}", labels=labels, annotations=annotations, **spec)

    def options(self, metadata=(), **spec):
        metadata = {"namespace": self.name, **dict(metadata)}
        return {"metadata": metadata, "schedulerName": self.name, "nodeSelector": {"arm": self.name}} | spec

    def place(self, prefix, count=1, *, one_at_a_time=False, **options):
        batches = [(f"{prefix}-{n}", 1) for n in range(count)] if one_at_a_time else [(prefix, count)]
        hosts = (place(self.lab, f"{self.name}-{name}", size, **self.options(**options)) for name, size in batches)
        return [host.removeprefix(f"{self.name}-") for batch in hosts for host in batch]

    def deploy(self, app, replicas=3, revision="abc12", **options):
        """The stock scheduler spreads replicas by their ReplicaSet's selector, so that has to exist."""
        metadata = manifests.replica_of(app, revision)
        metadata["labels"]["app"] = app
        template = {"metadata": {"labels": metadata["labels"]}, "spec": manifests.pod("")["spec"]}
        spec = {"selector": {"matchLabels": metadata["labels"]}, "template": template}
        owner = {"metadata": {"name": f"{app}-{revision}"}, "spec": spec}
        self.lab.cluster.request("POST", f"/apis/apps/v1/namespaces/{self.name}/replicasets", owner)
        return self.place(f"{app}-{revision}", replicas, metadata=metadata, cpu="250m", **options)


@pytest.fixture
def with_nodes(lab, extenders):
    def create(nodes_of, names=ARMS):
        wait_for("the last test's nodes to go", lambda: not any(each.metric("loadgate_nodes") for each in extenders))
        arms = [Arm(lab, name) for name in names]
        lab.create(nodes := [node for arm in arms for node in nodes_of(arm)])
        wait_for("the nodes", lambda: all(each.metric("loadgate_nodes") == len(nodes) for each in extenders))
        return arms

    return create


def one_fresh_node(arm):
    return [arm.node("fresh", 0.03), *(arm.node(f"busy-{n}", 0.5) for n in range(8))]


def one_cool_zone(arm):
    return [arm.node(f"{zone}{n}", 0.35 if zone == "a" else 0.5, {ZONE: zone}) for zone in "abc" for n in range(6)]


@pytest.mark.parametrize("one_at_a_time", [False, True])
def test_a_fresh_node_takes_at_most_one_of_three_replicas(with_nodes, one_at_a_time):
    services = {
        "plain": {},
        "shy": {"affinity": away_from("shy")},
        "even": {"topologySpreadConstraints": [spread("even")]},
    }
    for arm in with_nodes(one_fresh_node):
        for app, options in services.items():
            hosts = arm.deploy(app, one_at_a_time=one_at_a_time, **options)
            assert len(set(hosts)) == 3 and (arm.name != "chart" or "fresh" in hosts), (arm.name, app)


@pytest.mark.core
def test_three_replicas_go_to_three_zones_in_every_revision(with_nodes):
    for arm in with_nodes(one_cool_zone):
        for service in range(10):
            assert {host[0] for host in arm.deploy(f"web{service}")} == set("abc"), arm.name
        assert {host[0] for host in arm.deploy("web0", revision="def34")} == set("abc"), arm.name


def test_nodes_without_a_zone_label_do_not_take_a_whole_service(with_nodes):
    def nodes(arm):
        return [*one_cool_zone(arm), *(arm.node(f"unlabelled-{n}", 0.1) for n in range(3))]

    _, *arms = with_nodes(nodes)
    for arm in arms:
        assert len({host[0] for host in arm.deploy("web", one_at_a_time=arm.name == "own")}) == 3, arm.name


def test_a_node_that_an_autoscaler_means_to_remove_gets_no_pod(with_nodes):
    def nodes(arm):
        return [arm.node("leaving", 0.03, taints=[MARKED]), *(arm.node(f"busy-{n}", 0.45) for n in range(3))]

    for arm in with_nodes(nodes):
        assert "leaving" not in arm.place("bare", 10, cpu="250m") + arm.deploy("web", 10), arm.name


def test_a_new_job_that_uses_far_more_than_it_requests_overloads_no_node(with_nodes):
    loads = {"cool": 0.1} | {f"warm-{n}": 0.25 for n in range(7)}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "crunch", "uid": "crunch", "controller": True}
    hottest = {}
    for arm in with_nodes(lambda arm: [arm.node(name, load) for name, load in loads.items()]):
        pods = Counter(arm.place("crunch", 16, cpu="100m", metadata={"ownerReferences": [owner]}))
        hottest[arm.name] = max(load + pods[name] * 1.5 / 16 for name, load in loads.items())
    assert hottest["chart"] <= hottest["stock"] and hottest["own"] < 0.7


def test_a_running_pod_keeps_a_newcomer_away(lab, with_nodes, extenders):
    for arm in (arms := with_nodes(one_fresh_node)):
        shy = arm.options(nodeName=f"{arm.name}-fresh", affinity=away_from("noisy"))
        lab.create([manifests.pod(f"{arm.name}-shy", **shy)])
    wait_for("those pods", lambda: all(each.metric("loadgate_pods_in_flight") == len(arms) for each in extenders))
    for arm in arms:
        arm.place("first")  # By the time that this is placed, the scheduler has seen the pod before it.
        assert "fresh" not in arm.place("noisy", 5, metadata={"labels": {"app": "noisy"}}), arm.name


def test_explain_names_the_step_that_decided(lab, with_nodes):
    (arm,) = with_nodes(one_fresh_node, ["chart"])
    arm.deploy("web", 2, one_at_a_time=True)
    for pod, step in (("chart-web-abc12-0-0", "load"), ("chart-web-abc12-1-0", "failure domains")):
        explained = report("explain", pod, "-n", "chart", "--scheduler-name=chart", "--policy=default", lab=lab)
        assert explained["decidedBy"] == step
    assert [node["name"] for node in explained["nodes"] if node["passedOverFor"]] == ["chart-fresh"]


def test_a_preference_for_ten_nodes_of_2000_is_met(with_nodes):
    def nodes(arm):
        return (arm.node(f"{n:04}", 0.3, {"rare": "yes"} if n % 200 == 0 else {}) for n in range(2000))

    (arm,) = with_nodes(nodes, ["chart"])
    for scheduler in ("stock", "chart"):
        hosts = arm.place(scheduler, 60, affinity=prefers_nodes(rare=1), schedulerName=scheduler)
        assert sum(int(host) % 200 == 0 for host in hosts) == 60, scheduler
