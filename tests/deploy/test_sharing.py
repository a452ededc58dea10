"""The chart beside the cluster's own scheduler and other webhooks. Of two namespaces, only `ours` is routed."""

import base64
import json
import signal
import ssl
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loadgate_cluster.api.client import WEBHOOKS, ApiError, Cluster
from loadgate_lab import manifests
from loadgate_lab.processes import clean_environment, local_session, wait_for
from loadgate_lab.programs import program
from tests.support.kubelet import start_deployments
from tests.support.live import loadgate, namespace_with, placed, refuse, report, scheduler_for, token_of
from tests.support.releases import install, restricted_namespace

DEFAULT, OURS = "default-scheduler", "loadgate"
VALUES = {"prometheus": {"url": "http://127.0.0.1:9"}} | {key: {"replicas": 1} for key in ("scheduler", "routing")}
WEBHOOK = f"{WEBHOOKS}/zzzz-loadgate-router.sharing"


@pytest.fixture(scope="module")
def release(control_plane):
    lab = control_plane
    install(lab, "4", restricted_namespace(lab, "sharing"), VALUES | {"nodeSelector": {"no": "node"}})
    namespace_with(lab, "ours", "enabled"), namespace_with(lab, "theirs")
    for name, value in (("low", -10), ("high", 1000)):
        lab.cluster.request(
            "POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": name}, "value": value}
        )
    pods = start_deployments(lab, "sharing", "scheduler", "router")
    lab.start_scheduler()
    wait_for("routing", lambda: scheduler_for(lab, "ours") == OURS)
    return pods


def deploy(lab, namespace, name, replicas=1, **pod):
    template = manifests.pod("", cpu="3", terminationGracePeriodSeconds=30, **pod)
    path = f"/apis/apps/v1/namespaces/{namespace}/deployments"
    lab.cluster.request("POST", path, manifests.deployment(name, replicas, template))


@pytest.mark.parametrize(("preemptors", "victims"), [("ours", "theirs"), ("theirs", "ours")])
def test_a_preemption_in_either_direction_evicts_each_victim_once(release, lab, preemptors, victims):
    lab.create(manifests.node(f"n{n}", cpu=4) for n in range(6))
    controllers, kubelet = lab.start_controllers(), lab.start_kubelet(stopping=0.5)
    deploy(lab, victims, "spare", 6, priorityClassName="low")
    wait_for("the placeholders", lambda: len(kubelet.runs()) == 6)
    wait_for("the router to see one of them", lambda: scheduler_for(lab, "ours", cpu="3") == DEFAULT)
    names = [f"urgent-{n}" for n in range(6)]
    lab.create(manifests.pod(name, cpu="3", metadata={"namespace": preemptors}) for name in names)
    assert len(set(placed(lab, *names, timeout=60))) == 6
    assert {lab.pods()[name].scheduler for name in names} == {DEFAULT}
    assert sum(run.name.startswith("spare") for run in kubelet.runs()) == 6
    controllers.process.stop()


def test_a_burst_of_pods_with_no_controller_that_overflows_the_room_evicts_each_victim_once(release, lab):
    lab.create(manifests.node(f"n{n}", cpu=4) for n in range(20))
    controllers, kubelet = lab.start_controllers(), lab.start_kubelet(stopping=0.5)
    deploy(lab, "theirs", "spare", 10, priorityClassName="low")
    wait_for("the placeholders", lambda: len(kubelet.runs()) == 10)
    wait_for("the router to see one of them", lambda: scheduler_for(lab, "ours", cpu="3") == DEFAULT)
    names = [f"urgent-{n}" for n in range(20)]
    lab.create(manifests.pod(name, cpu="3", metadata={"namespace": "ours"}) for name in names)
    assert len(set(placed(lab, *names, timeout=60))) == 20
    assert sum(run.name.startswith("spare") for run in kubelet.runs()) == 10
    controllers.process.stop()


def test_routed_pods_that_are_not_bound_yet_count_against_the_room(release, lab):
    lab.create([manifests.node("a", cpu=4), manifests.pod("low", cpu="1", priorityClassName="low", nodeName="a")])
    metadata = {"namespace": "ours", **manifests.owned_by("ReplicaSet", "web")}
    wait_for(
        "the router to see the node and its pod",
        lambda: [scheduler_for(lab, "ours", metadata, cpu=cpu) for cpu in "43"] == [DEFAULT, OURS],
    )
    with stopped(release["scheduler"][0].processes["kube-scheduler"]):
        lab.create(manifests.pod(f"web-{n}", cpu="1", metadata=metadata) for n in range(4))
        assert Counter(lab.pods()[f"web-{n}"].scheduler for n in range(4)) == {OURS: 3, DEFAULT: 1}


@contextmanager
def stopped(process):
    process.send(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send(signal.SIGCONT)


def test_a_pod_of_ours_that_preempts_and_loses_the_room_is_handed_back(release, lab):
    lab.create([manifests.node("a", cpu=4)])
    controllers, kubelet = lab.start_controllers(), lab.start_kubelet(stopping=1)

    def pods_of(name):
        return [(pod.scheduler, pod.node) for pod in lab.pods().values() if pod.name.startswith(name)]

    with stopped(release["scheduler"][0].processes["kube-scheduler"]):  # The pod is routed while it has room.
        deploy(lab, "ours", "urgent")
        wait_for("the pod", lambda: pods_of("urgent") == [(OURS, "")])
        deploy(lab, "theirs", "spare", priorityClassName="low")
        wait_for("the placeholder", lambda: kubelet.runs())
    wait_for("the pod to have its room", lambda: any(node for _, node in pods_of("urgent")), 60)
    assert sum(run.name.startswith("spare") for run in kubelet.runs()) <= 2
    controllers.process.stop()


def test_a_pod_that_cannot_be_handed_back_evicts_no_pod_that_would_be_put_back(release, lab):
    lab.create([manifests.node("a", cpu=4)])
    controllers, kubelet = lab.start_controllers(), lab.start_kubelet(stopping=0.5)
    wait_for("routing", lambda: scheduler_for(lab, "ours", cpu="3") == OURS)
    gates = [{"name": "lab.example/wait"}]  # The pod is routed while it has room, and tried when it has none.
    lab.create([manifests.pod("urgent", cpu="3", metadata={"namespace": "ours"}, schedulingGates=gates)])
    deploy(lab, "theirs", "spare", priorityClassName="low")
    wait_for("the placeholder", lambda: kubelet.runs())
    lab.cluster.request("PATCH", "/api/v1/namespaces/ours/pods/urgent", {"spec": {"schedulingGates": None}})
    wait_for("the pod to be turned down", lambda: "Insufficient cpu" in lab.pods()["urgent"].pending_message)
    waiting = lab.pods()["urgent"]
    assert (waiting.scheduler, waiting.nominated) == (OURS, "")  # An autoscaler buys no node for a nominated pod.
    lab.create([manifests.node("bought", cpu=4)])
    assert placed(lab, "urgent") == ["bought"]
    assert [run.terminating for run in kubelet.runs() if run.name.startswith("spare")] == [False]
    controllers.process.stop()


def test_a_pause_stops_routing(release, lab):
    loadgate("pause", "-n", "sharing", lab=lab)
    wait_for("routing to stop", lambda: scheduler_for(lab, "ours") == DEFAULT)
    loadgate("resume", "-n", "sharing", lab=lab)
    wait_for("routing", lambda: scheduler_for(lab, "ours") == OURS)


def test_reports_find_that_routing_works_while_pods_with_no_controller_have_too_little_room(release, lab):
    lab.create([manifests.node("a", cpu=4), manifests.pod("low", cpu="1", priorityClassName="low", nodeName="a")])
    owned = manifests.owned_by("ReplicaSet", "web")
    wait_for(
        "the router to see the node and its pod",
        lambda: [scheduler_for(lab, "ours", metadata, cpu="1") for metadata in ({}, owned)] == [DEFAULT, OURS],
    )
    faults = report("status", lab=lab, code=1)["faults"]
    assert not [fault for fault in faults if "router" in fault["problem"]]
    bare = manifests.pod("web", cpu="1", metadata={"namespace": "ours"})
    deployment = manifests.deployment("web", 1, manifests.pod("", cpu="1")) | {"kind": "Deployment"}
    deployment["metadata"]["namespace"] = "ours"
    for manifest, scheduler in ((bare, DEFAULT), (deployment, None)):
        (found,) = report("capacity", lab.write("web.yaml", manifest), lab=lab)["clusters"]
        assert found.get("otherScheduler") == scheduler


def test_a_tenant_gets_neither_our_priority_nor_our_scheduler_for_a_resource_claim(release, lab):
    disguise = {"labels": {"app.kubernetes.io/name": "loadgate", "app.kubernetes.io/instance": "loadgate"}}
    with pytest.raises(ApiError, match="only for loadgate's own pods"):
        scheduler_for(lab, "theirs", disguise, priorityClassName="loadgate-services.sharing")
    claim = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}
    assert scheduler_for(lab, "theirs", disguise, schedulerName=OURS, **claim) == DEFAULT


def test_a_node_that_joins_is_not_overbooked(release, lab):
    lab.create([manifests.node("full", cpu=0.5)])
    for namespace in ("ours", "theirs"):
        for n in range(10):
            refuse(lab, f"{namespace}-{n}", "Insufficient", cpu="1", metadata={"namespace": namespace})
    for name in ("first", "second"):
        lab.create([manifests.node(name, cpu=8)])
        wait_for("it to fill", lambda name=name: sum(pod.node == name for pod in lab.pods().values()) >= 8)
    assert sum(bool(pod.node) for pod in lab.pods().values()) == 16


def test_our_pod_gives_way_only_briefly_to_a_pod_that_is_never_placed(release, lab):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]
    lab.create([manifests.node("full", cpu=0.5)])
    refuse(lab, "stuck", "not found", cpu="3", volumes=volumes, metadata={"namespace": "theirs"})
    lab.create([manifests.node("a", cpu=4), manifests.pod("web", cpu="3", metadata={"namespace": "ours"})])
    assert placed(lab, "web", timeout=30) == ["a"]


def limited_to(resources):
    return {"containers": [{"name": "main", "image": "pause", "resources": {"limits": resources}}]}


def test_pods_that_we_cannot_place_as_well_are_left_and_status_says_why(release, lab):
    node, gpu = manifests.node("gpu"), limited_to({"nvidia.com/gpu": "1"})
    assert scheduler_for(lab, "ours", **gpu) == DEFAULT
    node["status"]["capacity"]["nvidia.com/gpu"] = "4"
    lab.create([node])
    wait_for("the router to see the node", lambda: scheduler_for(lab, "ours", **gpu) == OURS)
    lab.create([manifests.pod("lvm", metadata={"namespace": "ours"}, **limited_to({"example.com/volume-space": "1"}))])
    assert report("status", lab=lab, code=1)["notRouted"] == {"it requests a resource that no node lists": ["ours/lvm"]}
    assert (
        release["router"][0].service("router").metric("loadgate_router_not_routed_total", reason="unlisted_resource")
        == 1
    )


@pytest.mark.parametrize("flags", [[], ["--server-side"]])
def test_a_manifest_that_names_the_default_scheduler_can_be_applied_twice(release, lab, flags):
    command = [
        program("kubectl"),
        "--kubeconfig",
        lab.kubeconfig,
        f"--cache-dir={lab.processes.path('cache')}",
        "apply",
        *flags,
    ]
    for name, spec in (("named", {"schedulerName": DEFAULT}), ("plain", {})) * 2:
        text = json.dumps(manifests.pod(name, metadata={"namespace": "ours"}, **spec))
        subprocess.run([*command, "-f", "-"], input=text, text=True, check=True, env=clean_environment())
    assert [lab.pods()[name].scheduler for name in ("named", "plain")] == [DEFAULT, OURS]


@pytest.mark.parametrize(
    "names", [{"name": "db-0"}, {"name": "", "generateName": "db-"}], ids=["one name", "generated names"]
)
def test_an_operator_that_replaces_routed_pods_soon_gets_the_default_scheduler(release, lab, names):
    metadata, pods = (
        {"namespace": "ours", **names, **manifests.owned_by("Database", "-".join(names))},
        "/api/v1/namespaces/ours/pods",
    )

    def reconciled():
        made = lab.cluster.json("POST", pods, manifests.pod("", metadata=metadata))
        if made["spec"]["schedulerName"] == DEFAULT:
            return True
        lab.cluster.request("DELETE", f"{pods}/{made['metadata']['name']}")
        return False

    wait_for("the loop to end", reconciled, 30)


@contextmanager
def webhook(lab, name, resource, operation, patch_of):
    """Another mutating webhook, which answers with the JSON patch that `patch_of` gives for the object."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            patch = base64.b64encode(json.dumps(patch_of(request["object"])).encode()).decode()
            review["response"] = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        context, pair = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), lab.authority.issue(name)
        context.load_cert_chain(pair.cert, pair.key)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook = {
            "name": "other.lab.example",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(lab.authority.cert.read_bytes()).decode(),
            },
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        lab.cluster.request("POST", WEBHOOKS, {"metadata": {"name": name}, "webhooks": [hook]})
        try:
            yield
        finally:
            lab.cluster.request("DELETE", f"{WEBHOOKS}/{name}")
            server.shutdown()


def test_a_webhook_that_claims_pods_of_the_default_scheduler_gets_them(release, lab):
    def claim(pod):
        is_free = pod["spec"]["schedulerName"] == DEFAULT
        return [{"op": "replace", "path": "/spec/schedulerName", "value": "hami"}] if is_free else []

    with webhook(lab, "nvidia-vgpu-hami-webhook", "pods", "CREATE", claim):
        wait_for("the other scheduler", lambda: scheduler_for(lab, "ours") == "hami")


@pytest.mark.parametrize(
    ("name", "label", "namespace", "scheduler"),
    [
        ("policy", "enabled", "theirs", OURS),
        ("policy", "disabled", "ours", DEFAULT),
        ("zzzzzz", "disabled", "ours", DEFAULT),
    ],
)
def test_the_label_that_another_webhook_sets_decides(release, lab, name, label, namespace, scheduler):
    patch = [{"op": "add", "path": "/metadata/labels", "value": {"loadgate.io/routing": label}}]
    with webhook(lab, name, "pods", "CREATE", lambda _: patch):
        wait_for("the label to decide", lambda: scheduler_for(lab, namespace) == scheduler)
        assert scheduler_for(lab, namespace, schedulerName=OURS) == OURS


def test_the_guard_of_nodes_does_not_blame_us_for_what_a_policy_engine_adds(release, lab):
    lab.create([manifests.node("a")])
    ours, reading = (
        Cluster(str(lab.kubeconfig_for({"token": token_of(lab, "sharing", "loadgate-annotator")}))),
        {"metadata": {"annotations": {"loadgate.io/cpu": "x"}}},
    )
    with webhook(
        lab, "engine", "nodes", "UPDATE", lambda _: [{"op": "add", "path": "/metadata/labels/team", "value": "a"}]
    ):
        wait_for("the label", lambda: "team" in ours.json("PATCH", "/api/v1/nodes/a", reading)["metadata"]["labels"])
        for metadata in (
            {"labels": {"role": "x"}},
            {"labels": {"team": None, "kubernetes.io/os": None}},
            {"labels": {"role": "x"}, "managedFields": [{}]},
        ):
            with pytest.raises(ApiError, match="loadgate may not change labels"):
                ours.request("PATCH", "/api/v1/nodes/a", {"metadata": metadata})


def test_the_router_may_change_only_its_ca_bundle_and_hand_back_only_our_pending_pods(release, lab):
    router = Cluster(str(release["router"][0].kubeconfig))
    first, *rest = lab.cluster.json("GET", WEBHOOK)["webhooks"]
    elsewhere = first["clientConfig"] | {"service": first["clientConfig"]["service"] | {"namespace": "theirs"}}
    wider = [first["rules"][0] | {"resources": ["secrets"]}]
    for change in (
        {"rules": wider},
        {"clientConfig": elsewhere},
        {"failurePolicy": "Fail"},
        {"name": "new.lab.example"},
    ):
        with pytest.raises(ApiError, match="nothing in its webhook but caBundle"):
            router.request("PATCH", WEBHOOK, {"webhooks": [first | change, *rest]})
    lab.create(manifests.pod(name, metadata={"namespace": name}) for name in ("ours", "theirs"))
    lab.create([manifests.pod("bound", metadata={"namespace": "ours"}, schedulerName=OURS, nodeName="a")])
    for method, pod, body in (
        ("DELETE", "theirs/pods/theirs", None),
        ("DELETE", "ours/pods/bound", None),
        ("PATCH", "ours/pods/ours", {"spec": {"activeDeadlineSeconds": 5}}),
        ("PATCH", "ours/pods/ours", {"metadata": {"labels": {"app": "another"}}}),
        ("PATCH", "ours/pods/ours", {"metadata": {"finalizers": ["lab.example/for-ever"]}}),
    ):
        with pytest.raises(ApiError, match="loadgate may"):
            router.request(method, f"/api/v1/namespaces/{pod}", body)
    with pytest.raises(ApiError, match="not allowed"):
        Cluster(str(release["scheduler"][0].kubeconfig)).request("PATCH", "/api/v1/nodes/a", {})


def test_our_pods_and_their_leases_come_first(release, lab):
    assert {pod.priority for pod in lab.pods().values() if pod.namespace == "sharing"} == {1_000_000_000}
    pod, schemas = release["scheduler"][0], "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"
    response = local_session(lab.authority.cert).get(
        f"{lab.server}/apis/coordination.k8s.io/v1/namespaces/sharing/leases/loadgate-scheduler",
        headers={"Authorization": f"Bearer {pod.token}"},
    )
    ours = lab.cluster.json("GET", f"{schemas}/loadgate-leases.sharing")["metadata"]["uid"]
    assert response.headers["X-Kubernetes-Pf-Flowschema-Uid"] == ours
