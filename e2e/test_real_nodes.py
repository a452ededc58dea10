"""One release's life on real kubelets. Each test goes on from the state that the one before it left."""

import time
from collections import Counter
from itertools import dropwhile

import pytest

from e2e.conftest import MINUTE, RELEASE, ROUTED, UNROUTED, setting
from loadgate_cluster.api.objects import decode_node
from loadgate_lab.presets import paced_policy
from loadgate_policies.model.readings import parse_reading

MIB = 2**20
BUSY = "while true; do :; done"
# dd fills a buffer, and keeps it for as long as nobody reads the pipe.
HOLDS_200_MIB = "dd if=/dev/zero bs=200M count=1 | sleep inf"
SERVES = "httpd -f -p 8080 -h /etc"
CALLS = "while true; do timeout 20 wget -qO- http://{address}:8080/hostname 2>/dev/null || echo failed; sleep 1; done"
PRINTS_COUNTERS = (
    "while true; do echo $(head -n 1 /proc/stat; grep -E 'MemTotal|MemAvailable' /proc/meminfo); sleep 5; done"
)
WINDOW = 5 * MINUTE
# kind's nodes share one kernel, so node-exporter gives them all the same load, and no move could lower a reading.
MEMORY_OF_PODS = (
    'max by (instance) (container_memory_working_set_bytes{id=~".*kubepods([.]slice)?"})'
    " / max by (instance) (machine_memory_bytes)"
)


def edited_metrics():
    """The preset's metrics, with no threshold for CPU, and with the memory of each node's own pods."""
    metrics = paced_policy("default", MINUTE)["metrics"]
    del metrics["cpu"]["threshold"]
    metrics["memory"]["query"] = MEMORY_OF_PODS
    return metrics


def load_node(cluster):
    return decode_node(cluster.api.request("GET", f"/api/v1/nodes/{cluster.load_node}"))


def reading(cluster, metric, since=0):
    found = parse_reading(load_node(cluster).annotations.get(metric, ""))
    return found.value if found and found.time >= since else None


def own_counters(cluster):
    """The node's CPU over the last window and its memory, as its kernel tells them."""
    lines = cluster.kubectl("logs", "counters", "-n", UNROUTED, f"--since={WINDOW}s").splitlines()
    first, last = ([int(word) for word in line.split() if word.isdigit()] for line in (lines[0], lines[-1]))
    ticks = [after - before for before, after in zip(first[:8], last[:8], strict=True)]
    return {"cpu": 1 - (ticks[3] + ticks[4]) / sum(ticks), "memory": 1 - last[-1] / last[-2]}


def learned_size(cluster, name):
    rows = cluster.report("top", "workloads", "-n", ROUTED)["workloads"]
    sizes = [{key: row[key] for key in ("cpu", "memory")} for row in rows if row["workload"].endswith(f"/{name}")]
    return sizes and all(use["kind"] == "learned" for use in sizes[0].values()) and sizes[0]


def test_it_installs_under_the_restricted_profile(cluster):
    cluster.create(cluster.pod("counters", PRINTS_COUNTERS), UNROUTED)
    cluster.deploy()
    cluster.wait("status to find no fault", lambda: cluster.report("status")["ok"])
    assert cluster.report("status")["routing"]["working"]


def test_a_labelled_namespace_is_routed_through_the_service(cluster):
    cluster.create_deployment(cluster.pod("steady", f"({HOLDS_200_MIB}) & {BUSY}", cpu="300m"))
    assert cluster.running("steady") == "loadgate"
    assert cluster.running("counters", UNROUTED) == "default-scheduler"


def test_helm_test_passes(cluster):
    assert "Succeeded" in cluster.helm("test", "loadgate")


def test_a_size_is_what_the_pod_uses(cluster):
    size = cluster.wait(
        "a size", lambda: (found := learned_size(cluster, "steady")) and found["cpu"]["used"] > 0.25 and found
    )
    print(f"a pod that is held to 0.3 cores and holds 200 MiB: {size}")
    assert size["cpu"]["used"] == pytest.approx(0.3, abs=0.05)
    assert size["memory"]["used"] == pytest.approx(200 * MIB, rel=0.1)


@pytest.mark.parametrize(("metric", "tolerance"), [("cpu", 0.1), ("memory", 0.03)])
def test_a_reading_is_what_the_nodes_own_counters_say(cluster, metric, tolerance):
    now = time.time()
    value, truth = cluster.wait("a new reading", lambda: reading(cluster, metric, now)), own_counters(cluster)[metric]
    print(f"{metric}: loadgate reads {value}, and the kernel {truth:.4f}")
    assert value == pytest.approx(truth, abs=tolerance)


def test_a_hot_node_is_refused_to_batch_work_but_not_to_a_service_or_by_the_stock_scheduler(cluster):
    cluster.create_deployment(cluster.pod("busy", BUSY), replicas=int(load_node(cluster).capacity.cpu))
    cluster.wait("the node to be hot", lambda: (reading(cluster, "cpu") or 0) > 0.85)
    for namespace in (ROUTED, UNROUTED):
        cluster.create(cluster.pod("batch"), namespace)
    cluster.create_deployment(cluster.pod("web"))
    assert (cluster.running("web"), cluster.running("batch", UNROUTED)) == ("loadgate", "default-scheduler")
    conditions = cluster.wait("a refusal", lambda: cluster.pods("batch")[0]["status"].get("conditions"))
    assert "loadgate: cpu is over its threshold" in conditions[0]["message"]


def test_a_policy_edit_lets_the_pod_in_with_no_restart(cluster):
    def containers():
        columns = "custom-columns=POD:.metadata.name,RESTARTS:.status.containerStatuses[*].restartCount"
        return cluster.kubectl("get", "pods", "-n", RELEASE, "-o", columns)

    before = containers()
    cluster.deploy(metrics=edited_metrics())
    assert cluster.running("batch") == "loadgate" and containers() == before
    cluster.kubectl("delete", "deployment", "busy", "-n", ROUTED)


def test_the_mover_moves_a_lone_replica_and_its_service_answers_throughout(cluster):
    services, movable = setting("SERVICES_NODE"), cluster.pod("movable", f"({HOLDS_200_MIB}) & {SERVES}")
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 2, "timeoutSeconds": 10}
    # As any pod behind a Service should, it goes on serving while kube-proxy learns that it is stopping.
    movable["spec"]["containers"][0] |= {"readinessProbe": probe, "lifecycle": {"preStop": {"sleep": {"seconds": 15}}}}
    movable["spec"]["terminationGracePeriodSeconds"] = 16
    del movable["spec"]["nodeSelector"]
    cluster.kubectl("cordon", services)
    cluster.create_deployment(movable)
    service = {"metadata": {"name": "movable"}, "spec": {"selector": {"app": "movable"}, "ports": [{"port": 8080}]}}
    address = cluster.api.json("POST", f"/api/v1/namespaces/{ROUTED}/services", service)["spec"]["clusterIP"]
    cluster.create(cluster.pod("caller", CALLS.format(address=address)), UNROUTED)
    cluster.wait("its size", lambda: learned_size(cluster, "movable"))
    cluster.kubectl("uncordon", services)
    # The node gets a threshold that the replica takes it over.
    threshold = reading(cluster, "memory") - 100 * MIB / load_node(cluster).capacity.memory
    pool = {"name": "load", "nodeSelector": {"kubernetes.io/hostname": cluster.load_node}}
    relief = {"after": "30s", "minPodAge": "30s", "margin": 0}
    cluster.deploy(metrics=edited_metrics(), pools=[pool | {"thresholds": {"memory": threshold}}], relief=relief)
    (move,) = cluster.wait("a move", lambda: [m for m in cluster.report("moves")["recent"] if m["state"] == "helped"])
    print(f"{move}; the node reads {reading(cluster, 'memory')} now")
    (new,) = cluster.pods("movable")
    answers = list(dropwhile("failed".__eq__, cluster.kubectl("logs", "caller", "-n", UNROUTED).split()))
    print(f"the Service's answers: {Counter(answers)}")
    assert new["spec"]["nodeName"] == services
    assert set(answers) == {move["pod"].partition("/")[2], new["metadata"]["name"]}
    cluster.kubectl("delete", "pod", "caller", "-n", UNROUTED)
    assert "PodMoved" in cluster.kubectl("describe", "deployment/movable", "-n", ROUTED)
    cluster.kubectl("delete", "deployment", "movable", "-n", ROUTED)


def test_pods_fall_back_to_the_default_scheduler_while_ours_is_down(cluster):
    cluster.kubectl("scale", "deployment/loadgate-scheduler", "--replicas=0", "-n", RELEASE)
    names_ours = cluster.pod("names-ours")
    names_ours["spec"]["schedulerName"] = "loadgate"
    cluster.wait(
        "the fall-back", lambda: cluster.create(names_ours, dryRun="All")["spec"]["schedulerName"] != "loadgate"
    )
    assert cluster.scheduler_of_a_new_pod() == "default-scheduler"
    cluster.create(names_ours)
    assert cluster.running("names-ours") == "default-scheduler" and not cluster.report("status")["ok"]


def test_uninstalling_leaves_nothing_and_stops_no_pod(cluster):
    assert cluster.everything() > cluster.before
    cluster.helm("uninstall", "loadgate", "--wait=legacy")
    cluster.kubectl("wait", "--for=delete", "pods", "--all", "-n", RELEASE, "--timeout=300s")
    assert cluster.everything() == cluster.before
    assert cluster.running("steady") == "loadgate" and cluster.scheduler_of_a_new_pod() == "default-scheduler"


def works_and_remembers(cluster, step):
    """Check that a pod is routed and that readings arrive. Return the memory that is learned for `steady`."""
    now = time.time()
    cluster.create_deployment(cluster.pod(step))
    assert cluster.running(step) == "loadgate"
    cluster.wait("a new reading", lambda: reading(cluster, "cpu", now))
    return cluster.report("explain", "deploy/steady", "-n", ROUTED)["size"]["memory"]["amount"]


def test_the_last_release_upgrades_and_keeps_its_sizes(cluster):
    cluster.deploy(last_release=True, mode="shadow")
    cluster.wait("a size", lambda: learned_size(cluster, "steady"))
    # With no pod left to measure, only the stored table can know the size.
    cluster.kubectl("scale", "deployment/steady", "--replicas=0", "-n", ROUTED)
    cluster.deploy(mode="shadow")
    assert works_and_remembers(cluster, "after-upgrade") == pytest.approx(200 * MIB, rel=0.1)


def test_it_rolls_back_to_the_last_release(cluster):
    cluster.helm("rollback", "loadgate", "1", "--wait=legacy")
    cluster.wait_until_it_routes()
    assert works_and_remembers(cluster, "after-rollback") == pytest.approx(200 * MIB, rel=0.1)
