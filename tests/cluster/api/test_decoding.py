import json

import pytest

from loadgate_cluster.api.decoding.pods import decode_pod
from loadgate_cluster.manifests import read_manifest
from loadgate_policies.errors import BadInput
from tests.support.pure import node


def cpu(request, **fields):
    return {"resources": {"requests": {"cpu": request}}, **fields}


SIDECAR = {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"containers": [cpu("500m"), cpu("1"), {}]}, 1.5),
        ({"containers": [cpu("1")], "initContainers": [cpu("3"), cpu("2")]}, 3),
        ({"containers": [cpu("1")], "initContainers": [cpu("2", **SIDECAR)]}, 3),
        ({"containers": [cpu("1")], "initContainers": [cpu("2", **SIDECAR), cpu("3")]}, 5),
        ({"containers": [cpu("1")], "initContainers": [cpu("4"), cpu("2", **SIDECAR)]}, 4),
        ({"containers": [cpu("1")], "overhead": {"cpu": "250m"}}, 1.25),
        ({"containers": [cpu("1")], "overhead": {"cpu": "250m"}, **cpu("4")}, 4.25),
        ({"containers": [{"resources": {"limits": {"cpu": "2"}}}]}, 2),
    ],
)
def test_requests_follow_kubernetes_rules(spec, cores):
    assert decode_pod(json.dumps({"spec": spec}).encode()).requests.cpu == cores


@pytest.mark.parametrize(
    ("phase", "restarts", "started"), [("Pending", 0, None), ("Running", 0, 60), ("Running", 3, 10)]
)
def test_a_pod_starts_when_its_containers_first_run(phase, restarts, started):
    container = {"restartCount": restarts, "state": {"running": {"startedAt": "1970-01-01T00:01:00Z"}}}
    status = {"phase": phase, "startTime": "1970-01-01T00:00:10Z", "containerStatuses": [container]}
    assert decode_pod(json.dumps({"status": status}).encode()).started == started


DEPLOYMENT = """\
kind: Service
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, creationTimestamp: null}
spec:
  template:
    spec:
      nodeSelector: {ssd: true}
      tolerations: [{key: gpu, operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: zone, operator: NotIn, values: [a]}]
        podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: []}
      containers:
        - resources:
            requests: &size {cpu: 0.5, memory: 1e9}
        - resources:
            limits: {<<: *size, nvidia.com/gpu: 1}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_as_people_save_it(tmp_path, encoding):
    (tmp_path / "m.yaml").write_bytes(DEPLOYMENT.replace("\n", "\r\n").encode(encoding))
    subject = read_manifest(tmp_path / "m.yaml", "shop")
    assert (subject.pod.namespace, subject.pod.name, subject.pod.requests) == ("shop", "web", (1, 2e9))
    assert subject.constraints.left_out == ["pod anti-affinity", "nvidia.com/gpu"]
    assert subject.constraints.devices == ["nvidia.com/gpu"]
    ssd, obstacle = {"ssd": "true"}, subject.constraints.obstacle
    assert obstacle(node("n", labels=ssd, taints=({"key": "gpu", "effect": "NoSchedule"},))) is None
    assert obstacle(node("n", labels=ssd, taints=({"key": "db", "effect": "PreferNoSchedule"},))) is None
    assert obstacle(node("n", labels=ssd, taints=({"key": "db", "effect": "NoExecute"},))) == "taint"
    assert obstacle(node("n", labels=ssd, cordoned=True)) == "cordoned"
    assert obstacle(node("n", labels=ssd | {"zone": "a"})) == "node affinity"
    assert obstacle(node("n")) == "node selector"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DEPLOYMENT.replace("0.5", '"0,5"'), r"m.yaml:19: .*requests.cpu: \"0,5\" is not a quantity"),
        (DEPLOYMENT.replace("requests:", "Requests:"), "m.yaml:19: .*unknown key"),
        (DEPLOYMENT.replace("  template:", "  templates:"), "spec.template.spec: is missing"),
        (DEPLOYMENT.replace("{ssd: true}", "[ssd]"), "not a valid pod"),
        (f"{DEPLOYMENT}---\n{DEPLOYMENT}", "2 workloads"),
        ("kind: Service", "holds no Pod"),
        ("", "empty"),
    ],
)
def test_a_wrong_manifest(tmp_path, text, message):
    (tmp_path / "m.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_manifest(tmp_path / "m.yaml", None)
