"""Stands in for the controllers and the kubelet: runs a workload's containers as processes.

Arguments, environment and files are the rendered ones, and credentials are the pod's own ServiceAccount's.
What a container runtime would isolate is rewritten: each pod gets its own folder, address and ports, and a
kubeconfig in place of the in-cluster files.
"""

import base64
import itertools
import re
import signal
import sys
from pathlib import Path

import yaml

from loadgate_lab.lab import Service
from loadgate_lab.processes import free_port, local_session
from loadgate_lab.programs import program
from tests.support.live import token_of
from tests.support.service_proxy import ENDPOINTS

_serial = itertools.count()


class RunningPod:
    def __init__(self, lab, workload):
        self.lab, self.namespace = lab, workload["metadata"]["namespace"]
        template = workload["spec"]["template"]
        self.spec, self.root = template["spec"], lab.processes.path("pod")
        # Creating it shows that the namespace's Pod Security profile admits it.
        self.path = f"/api/v1/namespaces/{self.namespace}/pods/{workload['metadata']['name']}-{next(_serial)}"
        collection, _, name = self.path.rpartition("/")
        lab.cluster.request("POST", collection, {"metadata": template["metadata"] | {"name": name}, "spec": self.spec})
        self.token = token_of(lab, self.namespace, self.spec["serviceAccountName"])
        self.kubeconfig = lab.kubeconfig_for({"token": self.token}, namespace=self.namespace)
        self.ports = {port: free_port() for port in (8081, 8082, 8083, 8084, 8888, 10250, 10259)}
        self.sync_volumes()
        if workload["metadata"]["name"].endswith("-router"):
            ENDPOINTS.setdefault(f"{workload['metadata']['name']}.{self.namespace}.svc", []).append(self.ports[10250])
        self.processes = {container["name"]: self._start(container) for container in self.spec["containers"]}

    def url(self, port, scheme="http"):
        return f"{scheme}://127.0.0.1:{self.ports[port]}"

    def probe_url(self, container, probe):
        get = container[probe]["httpGet"]
        port = next(port["containerPort"] for port in container["ports"] if port["name"] == get["port"])
        return self.url(port, get.get("scheme", "http").lower()) + get["path"]

    def wait_until_ready(self):
        session = local_session(self.lab.authority.cert)
        for container in self.spec["containers"]:
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                if probe in container:
                    self.processes[container["name"]].wait_until_serving(self.probe_url(container, probe), session)
        return self

    def service(self, name):
        return Service(self.processes[name], self.url({"annotator": 8081, "router": 8083}.get(name, 8082)))

    def terminate(self, number=signal.SIGTERM):
        for process in self.processes.values():
            process.stop(number)
        self.lab.cluster.request("DELETE", self.path, {"gracePeriodSeconds": 0})

    def sync_volumes(self):
        """As the kubelet does it: a new folder, then one swap of the ..data link."""
        volumes = {volume["name"]: volume for volume in self.spec.get("volumes", ())}
        for mount in (mount for container in self.spec["containers"] for mount in container.get("volumeMounts", ())):
            folder, version = Path(f"{self.root}{mount['mountPath']}"), f"..{next(_serial)}"
            (folder / version).mkdir(parents=True)
            for name, data in self._files(volumes[mount["name"]]).items():
                (folder / version / name).write_bytes(self._scheduler_config(data) if name == "config.yaml" else data)
                if not (folder / name).is_symlink():
                    (folder / name).symlink_to(f"..data/{name}")
            (folder / "..next").symlink_to(version)
            (folder / "..next").replace(folder / "..data")

    def _files(self, volume):
        if "projected" in volume:
            return {
                name: data for source in volume["projected"]["sources"] for name, data in self._files(source).items()
            }
        kind = "configMap" if "configMap" in volume else "secret"
        name = volume[kind].get("name") or volume[kind]["secretName"]
        found = self.lab.cluster.json("GET", f"/api/v1/namespaces/{self.namespace}/{kind.lower()}s/{name}")
        text, encoded = (
            (found.get("data", {}), found.get("binaryData", {})) if kind == "configMap" else ({}, found["data"])
        )
        files = {key: value.encode() for key, value in text.items()}
        files |= {key: base64.b64decode(value) for key, value in encoded.items()}
        return (
            {item["path"]: files[item["key"]] for item in volume[kind]["items"]} if "items" in volume[kind] else files
        )

    def _scheduler_config(self, data):
        config = yaml.safe_load(self._localise(data.decode()))
        config.setdefault("clientConnection", {})["kubeconfig"] = str(self.kubeconfig)
        return yaml.safe_dump(config).encode()

    def _localise(self, text):
        text = re.sub(
            r"(0\.0\.0\.0:|127\.0\.0\.1:|secure-port=)(8081|8082|8083|8084|8888|10250|10259)\b",
            lambda m: f"{m[1]}{self.ports[int(m[2])]}",
            text,
        )
        return text.replace("0.0.0.0", "127.0.0.1").replace("=/etc/loadgate", f"={self.root}/etc/loadgate")

    def _start(self, container):
        (command,), arguments = (
            container["command"],
            [self._localise(text).replace("$$", "$") for text in container["args"]],
        )
        env = {entry["name"]: entry["value"] for entry in container.get("env", ())} | {
            "KUBECONFIG": str(self.kubeconfig)
        }
        if command == "kube-scheduler":
            pair = self.lab.authority.issue(f"scheduler-{next(_serial)}")
            arguments += [f"--{kind}-kubeconfig={self.kubeconfig}" for kind in ("authentication", "authorization")]
            arguments += [f"--tls-cert-file={pair.cert}", f"--tls-private-key-file={pair.key}"]
        binary = program(command) if command == "kube-scheduler" else Path(sys.executable).with_name(command)
        return self.lab.processes.start(container["name"], [binary, *arguments], env)


def start_deployments(lab, namespace, *components):
    """Every replica of these or all Deployments, by component, once all pass their probes."""
    pods = {}
    for deployment in lab.cluster.json("GET", f"/apis/apps/v1/namespaces/{namespace}/deployments")["items"]:
        component = deployment["metadata"]["labels"]["app.kubernetes.io/component"]
        if components and component not in components:
            continue
        pods[component] = [RunningPod(lab, deployment) for _ in range(deployment["spec"]["replicas"])]
    return {component: [pod.wait_until_ready() for pod in replicas] for component, replicas in pods.items()}
