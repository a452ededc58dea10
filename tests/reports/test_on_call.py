"""What on-call asks of a cluster with several pools, and what each decision leaves behind."""

import csv
import time

import pytest

from loadgate_cluster.api.sizes import shard_names, write_shard
from loadgate_lab import manifests
from loadgate_lab.presets import quick_policy
from loadgate_lab.processes import wait_for
from loadgate_policies.sizes.table import Learned
from tests.support.live import (
    account,
    add_machines,
    annotate,
    events_about,
    loadgate,
    on,
    place,
    readings,
    refuse,
    refused,
    report,
    start_scheduling,
    wait_for_reading,
    wait_for_series,
    words,
)
from tests.support.pure import GI, deployment, policy_values

DEFAULT = ("--policy", "default")
PODS = "/api/v1/namespaces/default/pods"


def in_pool(name):
    return {"eks.amazonaws.com/nodegroup": name}


def problems(lab, *flags):
    result = loadgate("status", *flags, lab=lab, code=None)
    return words(result.stdout) if result.returncode else ""


def test_nodes_that_are_out_of_service_are_marked_and_counted_apart(lab):
    dead = manifests.node("dead", labels=in_pool("general"))
    dead["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    serverless = [manifests.node(f"fargate-{n}", labels={"eks.amazonaws.com/compute-type": "fargate"}) for n in "abc"]
    loads = {"a": ("general", 0.3), "b": ("memory", 0.9), "cordoned": ("general", 0.0)}
    lab.create(
        manifests.node(name, labels=in_pool(pool), annotations=readings(cpu=0.1, memory=load), unschedulable=not load)
        for name, (pool, load) in loads.items()
    )
    lab.create([dead, *serverless])
    top, status = report("top", *DEFAULT, lab=lab), report("status", *DEFAULT, lab=lab)
    assert not top["warnings"] and [node["name"] for node in top["nodes"][:2]] == ["b", "a"]
    assert status["outOfServiceNodes"] == {"cordoned": 1, "not ready": 1, "serverless": 3}
    assert status["readings"]["cpu"] == {"fresh": 2, "nodes": 2} and status["pools"] == top["pools"]
    screen = words(loadgate("top", *DEFAULT, lab=lab).stdout)
    assert "1 hot, 1 ok, 0 unknown" in screen and "memory 1 0 1 0 0 no cool node" in screen


def test_check_names_a_pool_with_a_typo_and_one_that_would_be_closed(lab):
    add_machines(lab, a=0.1, b=0.9)
    lab.cluster.request("PATCH", "/api/v1/nodes/b", {"metadata": {"labels": in_pool("gpu")}})
    wait_for_series(prometheus := lab.start_prometheus(), "rate(node_cpu_seconds_total[4s])")
    pools = [{"name": "typo", "nodeSelector": in_pool("gppu"), "thresholds": {"cpu": "95%"}}]
    flags = "--policy", lab.write("policy.yaml", quick_policy(pools=pools)), "--prometheus-url", prometheus.url
    wait_for_series(prometheus, "count_over_time(node_memory_MemTotal_bytes[1m]) > 4")
    typo, closed = report("check", *flags, lab=lab)["preview"]["findings"]
    assert "did you mean eks.amazonaws.com/nodegroup=gpu?" in typo and "every node of pool gpu" in closed


def test_explain_names_every_metric_that_is_over_and_pods_that_are_not_ready(lab):
    metrics = policy_values()["metrics"] | {name: {"query": "q", "threshold": 10} for name in ("disk", "network")}
    flags = "--policy", lab.write("policy.yaml", policy_values(metrics=metrics))
    lab.create([manifests.node("a", annotations=readings(cpu=0.1, memory=0.1, disk=20, network=30))])
    lab.create([manifests.pod("web-a", nodeName="a", metadata=manifests.replica_of("web"))])
    stuck = manifests.crash_looping(time.time())["status"] | {"phase": "Pending"}
    stuck["containerStatuses"][0]["state"]["waiting"]["reason"] = "ImagePullBackOff"
    lab.cluster.request("PATCH", f"{PODS}/web-a/status", {"status": stuck})
    assert report("explain", "node/a", *flags, lab=lab)["conclusion"] == "a is over the threshold of disk and network."
    said = report("explain", "deploy/web", *flags, lab=lab)["conclusion"]
    assert "Placed, and not ready: 1 (ImagePullBackOff: 1)" in said
    assert "not known yet" in words(loadgate("top", "workloads", *flags, lab=lab).stdout)


def test_capacity_of_a_rollout_counts_gpus_as_the_scheduler_does(lab):
    node = manifests.node("a")
    node["status"]["allocatable"] = node["status"]["capacity"] = node["status"]["capacity"] | {"nvidia.com/gpu": "4"}
    gpu = {"limits": {"nvidia.com/gpu": "1"}}
    lab.create([node, manifests.pod("trains", nodeName="a", **gpu)])
    template = {"metadata": {"labels": {"app": "shop"}}, "spec": manifests.pod("", **gpu)["spec"]}
    rollout = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "spec": {"template": template}}
    assert report("capacity", lab.write("rollout.yaml", rollout), *DEFAULT, lab=lab)["replicas"] == 3
    lab.start_scheduler()
    assert place(lab, "more", 3, **gpu) and refuse(lab, "last", saying="Insufficient nvidia.com/gpu", **gpu)


def start_replicas(lab, revision, since):
    metadata = manifests.replica_of("web", revision)
    lab.create(manifests.pod(f"{revision}-{name}", nodeName=name, metadata=metadata) for name in "ab")
    for name in "ab":
        lab.cluster.request("PATCH", f"{PODS}/{revision}-{name}/status", manifests.running(since))


def test_what_a_workload_lacks_goes_by_typical_cpu_and_peak_memory(lab):
    lab.create(map(manifests.node, "ab"))
    start_replicas(lab, "old", 1)
    entry = Learned({"cpu": 0.432, "memory": GI}, time.time(), memory_peaks=(GI, 2 * GI))
    write_shard(lab.cluster, "default", shard_names(None)[0], {deployment("web"): entry})
    text = loadgate("top", "workloads", "-o", "csv", *DEFAULT, lab=lab).stdout
    (row,) = csv.DictReader(text.splitlines())
    assert (row["cpu_used"], row["cpu_short"]) == ("0.864", "0.664")
    assert '"default/Deployment/web","default",2,' in text
    totals = report("top", "workloads", *DEFAULT, lab=lab)["namespaces"]["default"]
    assert totals["short"] == {"cpu": pytest.approx(0.664), "memory": 2 * (2 * GI - 2**27)}


def test_reports_and_the_extender_agree_throughout_a_rollout(lab):
    lab.create(manifests.node(name, annotations=readings(cpu=0.55, memory=0.1)) for name in "ab")
    write_shard(lab.cluster, "default", shard_names(None)[0], {deployment("web"): Learned({"cpu": 6}, time.time())})
    start_replicas(lab, "old", 1)
    extender = lab.start_service("extender")

    def agree(hot, loads):
        top = report("top", *DEFAULT, lab=lab)
        shown = {node["name"]: round(node["metrics"]["cpu"]["projected"], 1) for node in top["nodes"]}
        said = {node["name"] for node in top["nodes"] if node["verdict"] == "hot"}
        return not top["upperBound"] and (said, refused(extender, "a", "b"), shown) == (hot, hot, loads)

    start_replicas(lab, "new", time.time())
    wait_for("the surge", lambda: agree({"a", "b"}, {"a": 0.9, "b": 0.9}))
    lab.cluster.request("DELETE", f"{PODS}/old-a")
    wait_for("half the rollout", lambda: agree({"b"}, {"a": 0.6, "b": 0.9}))
    lab.cluster.request("DELETE", f"{PODS}/old-b")
    wait_for("the whole rollout", lambda: agree(set(), {"a": 0.6, "b": 0.6}))
    extender.process.stop()
    wait_for(
        "the dead extender to be a fault", lambda: "The extender is not running" in problems(lab, *DEFAULT), every=3
    )
    assert "upper bound" in words(loadgate("top", *DEFAULT, lab=lab).stdout)


def test_status_names_a_scheduler_that_does_not_ask_and_a_prometheus_that_is_down(lab):
    add_machines(lab, a=0.95)
    prometheus, flags = lab.start_prometheus(), ("--policy", lab.write("policy.yaml", quick_policy(max_age="5m")))
    lab.start_service("annotator", *flags, "--prometheus-url", prometheus.url)
    lab.start_service("extender", *flags)
    lab.start_scheduler()
    wait_for_reading(lab, "a", 0.95)
    assert not problems(lab, *flags)
    place(lab, "unasked")
    prometheus.process.stop()
    faults = ("without asking the extender", "loadgate scheduler-config", "cannot reach Prometheus")
    wait_for("both faults", lambda: all(map(problems(lab, *flags).__contains__, faults)))
    assert report("cleanup", lab=lab)["statuses"] == 2


def test_a_developer_learns_why_a_pod_waited_or_got_a_hot_node(lab):
    lab.create(manifests.node(name, annotations=readings(cpu=cpu)) for name, cpu in {"hot": 0.9, "cool": 0.1}.items())
    start_scheduling(lab, "default")
    place(lab, "ordinary")
    place(lab, "web", metadata=manifests.replica_of("web"), **on("hot"))
    refuse(lab, "batch", **on("hot"))
    (waits,) = wait_for("its Event", lambda: events_about(lab, "batch", "WaitingForLoad"))
    (placed,) = wait_for("its Event", lambda: events_about(lab, "web-0", "PlacedOnHotNode"))
    assert "cpu is at 90% against a threshold of 70%" in waits and "maxWait ends at" in waits
    assert "hot node hot: cpu is at 90%" in placed and "do not wait" in placed
    ours = lab.cluster.json("GET", "/api/v1/events", params={"fieldSelector": "source=loadgate"})["items"]
    assert len(ours) == 2
    rules = [{"apiGroups": [""], "resources": ["pods", "events"], "verbs": ["get", "list"]}]
    developer = "--kubeconfig", lab.kubeconfig_for({"token": account(lab, "developer", rules)})
    found = report("explain", "batch", *developer)
    assert "waits for load" in found["conclusion"] and waits in found["events"][0] and found["unchecked"]
    assert "1 placed on 1 nodes" in loadgate("explain", "deploy/web", *developer).stdout


def test_shadow_mode_gives_the_grounds_for_enforcing(lab):
    lab.create(manifests.node(name, annotations=readings(cpu=cpu)) for name, cpu in {"hot": 0.8, "cool": 0.1}.items())
    start_scheduling(lab, policy := lab.write("policy.yaml", {"preset": "default", "mode": "shadow"}))
    place(lab, "job", 2, metadata=manifests.owned_by("Job", "nightly"), **on("hot"))
    place(lab, "fine", **on("cool"))

    def recorded():
        return report("report", "--policy", policy, lab=lab)["shadow"]

    wait_for("the record", lambda: recorded()["placed"] == 3)

    def followed():
        annotate(lab, "hot", readings(cpu=0.95))
        found = recorded()
        return found["nodes"][0]["stillHot"] and found

    found = wait_for("the record to follow the node", followed)
    assert (found["onRefusedNodes"], found["wouldHaveWaited"], found["workloads"]) == (2, 2, {"default/Job/nightly": 2})
    assert "hot cpu 2 80% 95% 95% stayed hot" in words(loadgate("report", "--policy", policy, lab=lab).stdout)
    assert not events_about(lab, "job-0", "PlacedOnHotNode")
