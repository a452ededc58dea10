"""`loadgate requests`, on real workloads whose made-up past is in a real Prometheus."""

import csv
import json
import subprocess
import time

import pytest
import yaml

from loadgate_cluster.api.client import namespaced
from loadgate_lab import manifests
from loadgate_lab.lab import WORKLOAD_CONTROLLERS
from loadgate_lab.loop.company.generator import make_company
from loadgate_lab.loop.company.objects import collection_of
from loadgate_lab.loop.company.running import company_experiment
from loadgate_lab.loop.side_by_side import STOCK
from loadgate_lab.metrics_server import metrics_server
from loadgate_lab.past import prometheus_with
from loadgate_lab.presets import paced_policy
from loadgate_lab.processes import wait_for
from loadgate_lab.programs import program
from loadgate_policies.model.quantities import Resources, parse_quantity
from tests.support.live import loadgate, report, words
from tests.support.pasts import HOUR, ago, company_past, fill, nodes, past_of, replicas, scrapes_of
from tests.support.pure import GI

MI, DAY = 2**20, 24 * HOUR
HPAS = namespaced("autoscaling/v2", "horizontalpodautoscalers", "default")
DEPLOYMENTS = namespaced("apps/v1", "deployments", "default")


def kubectl(lab, *arguments):
    command = [program("kubectl"), "--kubeconfig", lab.kubeconfig, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def apply_patches(lab, folder):
    """This is the command that the manual gives."""
    files = (f"--filename={path}" for path in folder.glob("*_*.yaml"))
    kubectl(lab, "apply", "--server-side", "--force-conflicts", "--field-manager=requests", *files)


def deploy(lab, name, count=1, metadata=None, pod=None, injected=(), **fields):
    """Create a Deployment and its pods, with no controller running. `pod` has what the pods have besides."""
    template = manifests.pod("", **{"cpu": "1", "memory": "1Gi"} | fields)
    deployment = manifests.deployment(name, count, template)
    lab.cluster.request("POST", DEPLOYMENTS, deployment | {"metadata": {"name": name, **(metadata or {})}})
    for serial in range(count):
        made = json.loads(json.dumps(template))
        made["metadata"] |= manifests.replica_of(name) | {"name": f"{name}-{serial}"}
        made["spec"] |= {"nodeName": "a", "containers": [*made["spec"]["containers"], *injected]} | (pod or {})
        lab.create([made])


def hpa(name, percent=70, **metadata):
    target = {"type": "Utilization", "averageUtilization": percent}
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "minReplicas": 4}
    spec |= {"maxReplicas": 30, "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}]}
    return {"metadata": {"name": name, **metadata}, "spec": spec}


def test_the_advice_for_workloads_that_simple_rules_would_harm(lab, tmp_path):
    lab.create([manifests.node("a", cpu=64)])
    least = {"metadata": {"name": "least"}, "spec": {"limits": [{"type": "Container", "min": {"cpu": "100m"}}]}}
    lab.cluster.request("POST", "/api/v1/namespaces/default/limitranges", least)
    proxy = {"name": "proxy", "image": "pause", "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}}
    keda = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": "q", "uid": "q", "controller": True}
    for name in ("by-day", "killed", "queue", "new"):
        deploy(lab, name)
    deploy(lab, "scaled", 6, injected=[proxy])
    deploy(lab, "leader", 3)
    deploy(lab, "1e3", cpu="200m", memory="512Mi", limits={"memory": "1Gi"})
    deploy(lab, "meshed", cpu="500m", initContainers=[proxy | {"restartPolicy": "Always"}])
    deploy(lab, "kept", metadata={"labels": {"loadgate.io/requests": "keep"}})
    deploy(lab, "operated", metadata={"ownerReferences": [keda | {"kind": "Kafka"}]})
    deploy(lab, "resized", pod={"containers": manifests.pod("", cpu="2")["spec"]["containers"]})
    lab.cluster.request("POST", HPAS, hpa("scaled"))
    lab.cluster.request("POST", HPAS, hpa("queue", ownerReferences=[keda]))
    uses = {(name, "main"): lambda _: (0.05, 100 * MI) for name in lab.pods()}
    uses |= {(f"scaled-{serial}", "main"): lambda _: (0.68, GI) for serial in range(6)}
    uses |= {
        ("scaled-0", "proxy"): lambda _: (0.5, 100 * MI),
        ("by-day-0", "main"): lambda time: (1.9 if time % DAY < 8 * HOUR else 0.1, GI),
        ("leader-1", "main"): lambda _: (1.9, 100 * MI),
        ("1e3-0", "main"): lambda _: (0.003, 1010 * MI),
        ("meshed-0", "proxy"): lambda _: (0.01, 20 * MI),
        ("new-0", "main"): lambda time: (0.05, GI) if time > ago(5) else None,
    }
    killed = 'kube_pod_container_status_last_terminated_reason{namespace="default",pod="killed-0",container="main",'
    once = f'{killed}reason="OOMKilled"}} 1 {ago(100) * 1000:.0f}\n'
    scrapes = scrapes_of({("default", *key): use for key, use in uses.items()}, days=7.2)
    store = prometheus_with(lab, [once, *scrapes], ["--query.max-samples=45000"])
    flags = "--prometheus-url", store.url
    found = report("requests", *flags, "--patches", tmp_path / "patches", lab=lab)
    rows = {each["workload"].rpartition("/")[2]: each for each in found["workloads"]}
    suggested = {
        f"{name}/{each['name']}": (each["cpu"]["suggested"], (each["memory"]["suggested"] or 0) / MI)
        for name, row in rows.items()
        for each in row["containers"]
        if not row["leftAlone"]
    }
    assert suggested == {
        "scaled/main": (0.82, 1200),
        "scaled/proxy": (0.6, 0),
        "by-day/main": (2.3, 1200),
        "leader/main": (2.3, 120),
        "killed/main": (0.25, 0),
        "1e3/main": (0.1, 1024),
        "meshed/main": (0.13, 120),
        "meshed/proxy": (None, 23),
        "new/main": (None, 0),
    }
    reasons = {"queue": "ScaledObject", "kept": "keep", "operated": "Kafka", "resized": "differ from its template's"}
    assert all(reason in rows[name]["leftAlone"] for name, reason in reasons.items())
    assert found["namespaces"]["default"]["freed"]["cpu"] == pytest.approx(1.08 - 1.3 - 3.9 + 0.75 + 0.1 + 0.37)

    assert (
        "# The container main requested 1000m of cpu."
        in (tmp_path / "patches/default_deployment_scaled.yaml").read_text()
    )
    apply_patches(lab, tmp_path / "patches")
    (metric,) = lab.cluster.json("GET", f"{HPAS}/scaled")["spec"]["metrics"]
    assert metric["resource"]["target"] == {"type": "AverageValue", "averageValue": "770m"}
    (main,) = lab.cluster.json("GET", f"{DEPLOYMENTS}/1e3")["spec"]["template"]["spec"]["containers"]
    assert main["resources"] == {"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
    assert "empty folder" in loadgate("requests", *flags, "--patches", tmp_path / "patches", lab=lab, code=2).stderr
    table = csv.DictReader(loadgate("requests", *flags, "--since=2d", "-o", "csv", lab=lab).stdout.splitlines())
    assert "differ from its template's" in {row["workload"]: row["cpu_note"] for row in table}["default/Deployment/1e3"]


@pytest.mark.parametrize("flag", ["--cpu-margin=20", "--memory-margin=-5%", "--cpu-percentile=nan", "--since=1y"])
def test_a_wrong_flag_is_named(flag):
    assert flag.partition("=")[0] in loadgate("requests", flag, code=2).stderr


def test_the_nodes_that_the_new_requests_need_and_a_replay_with_one_lost(lab):
    """The busiest day was not the last one. Earlier pods count through kube-state-metrics."""
    pods = replicas("web", "aabbccdd", 7, 0.5, ago(30)) + replicas(
        "web", "aabbccdd", 7, 2.3, ended=ago(30.1), revision="old12"
    )
    flags = fill(lab, past_of(nodes("abcdef"), pods, hours=60, every=120))
    found = report("requests", *flags, lab=lab)
    assert found["workloads"][0]["containers"][0]["cpu"]["suggested"] == pytest.approx(2.8, abs=0.11)
    pool = found["nodes"]["pools"]["general"]
    assert (pool["needed"], pool["neededWithRightRequests"], pool["bindsWithRightRequests"]) == (5, 3, "CPU use")
    assert (found["replay"]["nodes"], found["replay"]["warning"], found["pools"]["general"]["requested"]["cpu"]) == (
        2,
        None,
        56,
    )
    screen = loadgate("requests", *flags, lab=lab).stdout
    assert "general is bound by CPU use" in words(screen) and max(map(len, screen.splitlines())) <= 80
    assert report("preview", *flags, lab=lab)["requests"][0]["container"] == "main"


def test_the_real_hpa_scales_as_before_with_the_patch_and_after_the_requests_are_put_back(lab, tmp_path):
    lab.create(map(manifests.node, "abc"))
    kubelet = lab.start_kubelet()
    lab.start_scheduler()
    quick = {"sync_period": "1s", "downscale_stabilization": "1s", "cpu_initialization_period": "0s"}

    def replicas_under(cores):
        """Share the load among the pods until the HPA has left their number alone for several of its rounds."""
        history = []

        def is_steady():
            runs = [run for run in kubelet.runs() if run.is_running and not run.terminating]
            for run in runs:
                run.change_use(Resources(cores / len(runs), GI))
            wanted = lab.cluster.json("GET", f"{DEPLOYMENTS}/web")["spec"]["replicas"]
            history.append(wanted if len(runs) == wanted else None)
            return len(history) >= 15 and len(set(history[-15:])) == 1 and history[-1]

        return wait_for("the HPA to settle", is_steady, 90, every=0.2)

    with metrics_server(lab, window=0.1):
        flags = {f"horizontal_pod_autoscaler_{key}": value for key, value in quick.items()}
        lab.start_controllers(f"{WORKLOAD_CONTROLLERS},horizontalpodautoscaling", **flags)
        lab.cluster.request("POST", DEPLOYMENTS, manifests.deployment("web", 4, manifests.pod("", cpu="1", use=0)))
        lab.cluster.request("POST", HPAS, hpa("web"))
        before = [replicas_under(cores) for cores in (8, 1)]
        uses = {("default", name, "main"): lambda _: (0.25, 100 * MI) for name in lab.pods()}
        loadgate(
            "requests", "--prometheus-url", prometheus_with(lab, scrapes_of(uses)).url, "--patches", tmp_path, lab=lab
        )
        for change in (lambda: apply_patches(lab, tmp_path), lambda: kubectl(lab, "rollout", "undo", "deploy/web")):
            old = {pod.requests.cpu for pod in lab.pods().values() if not pod.terminating}
            change()
            wait_for("the rollout", lambda old=old: old.isdisjoint(pod.requests.cpu for pod in lab.pods().values()))
            assert [replicas_under(cores) for cores in (8, 1)] == pytest.approx(before, abs=1) and before[1] == 4


def test_every_patch_rolls_out_on_the_companys_cluster_and_kustomize_gives_the_same(lab, tmp_path):
    company = make_company(1)
    with company_experiment(lab, company, paced_policy("default", 2), 2, [STOCK]) as experiment:
        copy, folder = experiment.arms[STOCK], tmp_path / "patches"
        copy.install()

        def classes():
            pods = map(json.loads, map(bytes, lab.cluster.items("/api/v1/pods")))
            return {(pod["metadata"]["labels"]["app"], pod["status"]["qosClass"]) for pod in pods}

        def objects():
            listed = json.loads(kubectl(lab, "get", "-A", "-o", "json", "deploy,sts,ds,cronjob,hpa"))["items"]
            for each in listed:
                each["spec"].pop("replicas", None)
            return {(each["kind"], each["metadata"]["name"]): each for each in listed}

        running = {each.name for each in company.workloads if not each.schedule}
        wait_for("a pod of each workload", lambda: running <= {app for app, _ in classes()})
        before, manifests_before = classes(), objects()
        store = prometheus_with(lab, scrapes_of(company_past(copy)))
        found = report("requests", "--prometheus-url", store.url, "--patches", folder, lab=lab)
        assert len(found["patches"]) > 60 and sum(len(each["hpas"]) for each in found["workloads"]) == 6
        apply_patches(lab, folder)

        def has_rolled_out(workload):
            copy.set_load(company.start_hour)
            now = lab.cluster.json("GET", f"{collection_of(workload, copy.arm)}/{workload.name}")
            status, wanted = now["status"], now["spec"].get("replicas", len(copy.arm.nodes))
            updated = status.get("updatedReplicas", status.get("updatedNumberScheduled"))
            ready = status.get("readyReplicas", status.get("numberReady"))
            return (status["observedGeneration"], updated, ready) == (now["metadata"]["generation"], wanted, wanted)

        began = time.monotonic()
        for workload in (each for each in company.workloads if not each.schedule):
            wait_for(
                f"the rollout of {workload.name}", lambda w=workload: has_rolled_out(w), 300 + began - time.monotonic()
            )
        assert classes() == before

        (tmp_path / "all.yaml").write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": [*manifests_before.values()]})
        )
        (tmp_path / "kustomization.yaml").write_text("resources: [all.yaml]\ncomponents: [patches]\n")
        for key, built in {
            (d["kind"], d["metadata"]["name"]): d for d in yaml.safe_load_all(kubectl(lab, "kustomize", tmp_path))
        }.items():
            manifests_before[key] = built
        assert {key: requests_in(each) for key, each in manifests_before.items()} == {
            key: requests_in(each) for key, each in objects().items()
        }


def requests_in(manifest):
    """Return the amounts of every request and average value in an object's spec, whichever way they are written."""

    def walk(value, path):
        if isinstance(value, dict | list):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from walk(inner, (*path, inner.get("name", key) if isinstance(inner, dict) else key))
        elif "requests" in path or path[-1] in ("averageValue", "averageUtilization"):
            yield path, parse_quantity(str(value))

    return dict(walk(manifest["spec"], ()))
