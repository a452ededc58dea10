"""Installing the chart in the lab, and taking it out again."""

import base64
import subprocess
import time

from loadgate_cluster.api.client import WEBHOOKS
from loadgate_cluster.installed import find_table
from loadgate_lab.processes import clean_environment, wait_for
from loadgate_lab.programs import kubernetes_version
from loadgate_policies.model.readings import format_time
from tests.support.helm import CHART, helm, helm_command
from tests.support.kubelet import RunningPod
from tests.support.live import wait_for_reading


def restricted_namespace(lab, name):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    lab.cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    return name


def install(lab, version, namespace, values, release="loadgate"):
    file = lab.write("values.yaml", {"image": {"repository": "example.invalid/loadgate"}, **values})
    return helm(version, "upgrade", "--install", release, CHART, "-n", namespace, "-f", file, lab=lab).stdout


def uninstall(lab, version, namespace, annotators, schedulers=()):
    """Helm waits for its hook, so the test runs the Job and stops the pods that it scales down."""
    command = helm_command(version, "uninstall", "loadgate", "-n", namespace, lab=lab)
    with subprocess.Popen(command, env=clean_environment()) as process:
        try:
            jobs = f"/apis/batch/v1/namespaces/{namespace}/jobs"
            cleanup = RunningPod(
                lab, wait_for("the hook", lambda: lab.cluster.json("GET", jobs)["items"])[0]
            ).processes["cleanup"]
            deployment = f"/apis/apps/v1/namespaces/{namespace}/deployments/loadgate-annotator"
            wait_for("the scale-down", lambda: lab.cluster.json("GET", deployment)["spec"]["replicas"] == 0)
            if annotators:
                wait_for_reading(lab, "hot", 0.9, since=time.time())
                assert cleanup.exit_code() is None
            for pod in annotators:
                pod.terminate()
            if schedulers:
                scheduler = deployment.replace("annotator", "scheduler")
                wait_for("its scale-down", lambda: lab.cluster.json("GET", scheduler)["spec"]["replicas"] == 0)
            for pod in schedulers:
                pod.terminate()
            wait_for("the cleanup", lambda: cleanup.exit_code() is not None)
            assert cleanup.exit_code() == 0 and "not allowed" not in cleanup.log(), cleanup.log()
            kinds = ["Complete"] if kubernetes_version() < "1.31" else ["SuccessCriteriaMet", "Complete"]
            now, done = (
                format_time(time.time()),
                [{"type": kind, "status": "True"} for kind in kinds],
            )
            status = {"succeeded": 1, "startTime": now, "completionTime": now, "conditions": done}
            lab.cluster.request("PATCH", f"{jobs}/loadgate-cleanup/status", {"status": status})
            assert process.wait(120) == 0
        finally:
            process.kill()
    assert find_table(lab.cluster, namespace) == {}
    assert not any(node.annotations or node.has_our_taint for node in lab.nodes().values())
    assert not lab.cluster.json("GET", WEBHOOKS)["items"]
    assert not lab.cluster.json("GET", f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")["items"]
    return cleanup.log()


def secret(lab, namespace, name, files):
    data = {
        key: base64.b64encode(value if isinstance(value, bytes) else value.read_bytes()).decode()
        for key, value in files.items()
    }
    lab.cluster.request("POST", f"/api/v1/namespaces/{namespace}/secrets", {"metadata": {"name": name}, "data": data})
    return name
