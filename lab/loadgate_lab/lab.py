"""Runs a real control plane and Prometheus on loopback, with a stand-in for the kubelets."""

import secrets
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import yaml
from prometheus_client.parser import text_string_to_metric_families

from loadgate_cluster.api.client import NODES, PODS, Cluster
from loadgate_cluster.api.objects import decode_node
from loadgate_cluster.api.pods import decode_pod
from loadgate_lab.certificates import Authority
from loadgate_lab.kubelet import Exporter, Kubelet
from loadgate_lab.manifests import Manifest
from loadgate_lab.processes import Process, Processes, free_port, local_session
from loadgate_lab.programs import program
from loadgate_lab.state_metrics import StateMetrics
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_scheduler.configuration import KEEP_BACKOFF_FLAG

LOADGATE = (sys.executable, "-m", "loadgate_cli")
WORKLOAD_CONTROLLERS = "deployment,replicaset,statefulset,job,garbagecollector"
_AS_IN_THE_IMAGE = {"MALLOC_ARENA_MAX": "2"}
_POPS_FROM_BACKOFF = 33  # the first minor version whose idle scheduler takes pods out of the back-off queue early


@dataclass
class Service:
    """A running program and the URL at which it answers."""

    process: Process
    url: str

    def metric(self, name: str, **labels: str) -> float:
        """Return the sum of the metric's samples that have these labels."""
        families = text_string_to_metric_families(local_session().get(f"{self.url}/metrics", timeout=10).text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def _flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


class Lab:
    """A context manager that starts etcd and the API server on entry, and every other program when asked."""

    def __init__(
        self,
        kubernetes: str | None = None,
        *,
        service_proxy: str | None = None,
        nodes_reach_it_at: str | None = None,
        apiserver_flags: Sequence[str] = (),
    ) -> None:
        """With no pod network, the API server reaches a webhook's Service only through `service_proxy`.

        For real nodes, give the address at which they reach the API server. It then listens on every address, so do
        that only in a network namespace.
        """
        self.kubernetes, self._address = kubernetes, nodes_reach_it_at
        self._apiserver_flags = apiserver_flags
        self._apiserver_env = {"HTTPS_PROXY": service_proxy} if service_proxy else {}

    def __enter__(self) -> Self:
        self.processes = Processes()
        self.exporter = Exporter()
        self._kubelet: Kubelet | None = None
        self._state_metrics: StateMetrics | None = None
        try:
            self._start_control_plane()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_kubelet()
        self.stop_state_metrics()
        self.processes.close()
        self.exporter.close()

    def _start_control_plane(self) -> None:
        etcd, apiserver = program("etcd"), program("kube-apiserver", self.kubernetes)
        self.authority = Authority(self.processes.path("pki"))
        self._serving = self.authority.issue("server", *([self._address, "10.96.0.1"] if self._address else []))
        self.etcd_data = self.processes.path("etcd")
        self.etcd_url, peer = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        flags = _flags(
            data_dir=self.etcd_data,
            listen_client_urls=self.etcd_url,
            advertise_client_urls=self.etcd_url,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
            quota_backend_bytes=8 << 30,
            unsafe_no_fsync="true",
        )
        self.etcd = self.processes.start("etcd", [etcd, *flags])
        self.etcd.wait_until_serving(f"{self.etcd_url}/health")
        self.token, port, self.accounts_key = secrets.token_hex(16), free_port(), self.authority.issue("accounts").key
        self.server = f"https://127.0.0.1:{port}"
        flags = _flags(
            etcd_servers=self.etcd_url,
            secure_port=port,
            tls_cert_file=self._serving.cert,
            tls_private_key_file=self._serving.key,
            client_ca_file=self.authority.cert,
            token_auth_file=self.write("tokens.csv", f"{self.token},admin,admin,system:masters\n"),
            authorization_mode="RBAC",
            service_account_issuer="https://lab.invalid",
            service_account_key_file=self.accounts_key,
            service_account_signing_key_file=self.accounts_key,
            service_cluster_ip_range="10.96.0.0/24",
        )
        if self._address:
            flags += _flags(
                advertise_address=self._address,
                enable_aggregator_routing="true",
                kubelet_preferred_address_types="InternalIP",
            )
        else:
            flags += _flags(
                bind_address="127.0.0.1",
                advertise_address="127.0.0.1",
                endpoint_reconciler_type="none",
                # Both rely on controllers and kubelets that the lab does not run.
                disable_admission_plugins="TaintNodesByCondition,ServiceAccount",
            )
        command = [apiserver, *flags, *self._apiserver_flags]
        self.apiserver = self.processes.start("kube-apiserver", command, self._apiserver_env)
        self.kubeconfig = self.kubeconfig_for({"token": self.token})
        self.wait_for_apiserver()
        self.cluster = Cluster(str(self.kubeconfig))

    def wait_for_apiserver(self) -> None:
        session = local_session(self.authority.cert)
        session.headers["Authorization"] = f"Bearer {self.token}"
        for path in ("/readyz", "/api/v1/namespaces/default"):
            self.apiserver.wait_until_serving(self.server + path, session)

    def restart_apiserver(self) -> None:
        self.apiserver.stop()
        self.apiserver.start()
        self.wait_for_apiserver()

    def write(self, name: str, content: str | Mapping[str, Any]) -> Path:
        path = self.processes.path(name)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False))
        return path

    def kubeconfig_for(self, user: Mapping[str, Any], *, namespace: str = "default", server: str = "") -> Path:
        cluster = {"server": server or self.server, "certificate-authority": str(self.authority.cert)}
        return self.write(
            "kubeconfig",
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "lab", "cluster": cluster}],
                "users": [{"name": "lab", "user": dict(user)}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": namespace}}],
                "current-context": "lab",
            },
        )

    def start_prometheus(
        self,
        *,
        interval: str = "1s",
        jobs: Sequence[Mapping[str, Any]] = (),
        rule_files: Sequence[Path] = (),
        flags: Sequence[str] = (),
        wait: bool = True,
        host: str = "127.0.0.1",
        exporter: Exporter | None = None,
    ) -> Service:
        """Start a Prometheus that scrapes a synthetic exporter, by default the lab's, and any other `jobs`."""
        targets = [(exporter or self.exporter).address]
        job = {"job_name": "nodes", "honor_labels": True, "static_configs": [{"targets": targets}]}
        configuration = {
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "scrape_configs": [job, *jobs],
            "rule_files": [str(path) for path in rule_files],
        }
        address = f"{host}:{free_port()}"
        command = [
            program("prometheus"),
            f"--config.file={self.write('prometheus.yaml', configuration)}",
            f"--storage.tsdb.path={self.processes.path('prometheus')}",
            f"--web.listen-address={address}",
            *flags,
        ]
        service = Service(self.processes.start("prometheus", command), f"http://{address}")
        if wait:
            service.process.wait_until_serving(f"{service.url}/-/ready")
        return service

    def start_scheduler(
        self,
        configuration: Mapping[str, Any] | None = None,
        *,
        qps: int | None = None,
        flags: Sequence[str] = (),
        lease: str | None = None,
    ) -> Service:
        """Start the stock kube-scheduler with the given configuration, or with its defaults."""
        client = {**(configuration or {}).get("clientConnection", {}), "kubeconfig": str(self.kubeconfig)}
        client |= {"qps": qps, "burst": qps} if qps else {}
        settings = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            **(configuration or {}),
            "clientConnection": client,
            "leaderElection": {"leaderElect": False},
        }
        if lease:
            settings["leaderElection"] = {"leaderElect": True, "resourceNamespace": "default", "resourceName": lease}
        return self._start_component("kube-scheduler", *_flags(config=self.write("scheduler.yaml", settings)), *flags)

    def backoff_flags(self) -> list[str]:
        """Return the flags with which the chart makes its scheduler keep a waiting pod in back-off."""
        minor = int(self.cluster.json("GET", "/version")["minor"])
        return [KEEP_BACKOFF_FLAG] if minor >= _POPS_FROM_BACKOFF else []

    def start_controllers(self, controllers: str = WORKLOAD_CONTROLLERS, **other_flags: object) -> Service:
        """Start the real controllers that create and delete the pods of workloads."""
        flags = _flags(
            kubeconfig=self.kubeconfig,
            controllers=controllers,
            leader_elect="false",
            # The lab runs on shortened time, so the default of 20 requests a second would limit every rollout.
            kube_api_qps=500,
            kube_api_burst=500,
            **other_flags,
        )
        return self._start_component("kube-controller-manager", *flags)

    def start_kubelet(self, *, starting: float = 0.0, stopping: float = 0.0) -> Kubelet:
        """Start the stand-in for the kubelets, so that bound pods run and appear in the exporter's series."""
        self._kubelet = Kubelet(self.cluster, starting=starting, stopping=stopping)
        self.exporter.runs = self._kubelet.runs
        return self._kubelet

    def stop_kubelet(self) -> None:
        self.exporter.runs = list
        if self._kubelet:
            self._kubelet.close()

    def start_state_metrics(self) -> None:
        """Add the series of kube-state-metrics to the exporter's. They are many, and only `preview` reads them."""
        self._state_metrics = StateMetrics(self.cluster)
        self.exporter.state_metrics = self._state_metrics.render

    def stop_state_metrics(self) -> None:
        self.exporter.state_metrics = str
        if self._state_metrics:
            self._state_metrics.close()

    def _start_component(self, name: str, *flags: str) -> Service:
        port = free_port()
        serving = _flags(
            bind_address="127.0.0.1",
            secure_port=port,
            tls_cert_file=self._serving.cert,
            tls_private_key_file=self._serving.key,
            authorization_always_allow_paths="/healthz,/readyz",
        )
        process = self.processes.start(name, [program(name, self.kubernetes), *serving, *flags])
        process.wait_until_serving(f"https://127.0.0.1:{port}/healthz", local_session(self.authority.cert))
        return Service(process, f"https://127.0.0.1:{port}")

    def start_service(
        self, name: str, *arguments: object, command: Sequence[object] = LOADGATE, kubeconfig: Path | None = None
    ) -> Service:
        """Start the real annotator, extender or mover as a process, and wait until it is ready."""
        address = f"127.0.0.1:{free_port()}"
        access = ["--kubeconfig", kubeconfig or self.kubeconfig, "--listen", address]
        process = self.processes.start(name, [*command, name, *access, *arguments], _AS_IN_THE_IMAGE)
        service = Service(process, f"http://{address}")
        service.process.wait_until_serving(f"{service.url}/readyz", timeout=300)
        return service

    def start_router(self, *arguments: object, command: Sequence[object] = LOADGATE) -> tuple[Service, str]:
        """Start the router, and return it with the URL of its webhook."""
        address, ops = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        access = ["--kubeconfig", self.kubeconfig, "--listen", address, "--ops-listen", ops]
        process = self.processes.start("router", [*command, "router", *access, *arguments], _AS_IN_THE_IMAGE)
        service = Service(process, f"http://{ops}")
        service.process.wait_until_serving(f"{service.url}/readyz", timeout=300)
        return service, f"https://{address}/mutate"

    def create(self, manifests: Iterable[Manifest]) -> None:
        """Create Nodes and Pods, several at a time."""

        def post(manifest: Manifest) -> None:
            namespace = manifest["metadata"].get("namespace")
            self.cluster.request("POST", f"/api/v1/namespaces/{namespace}/pods" if namespace else NODES, manifest)

        rest = iter(manifests)
        with ThreadPoolExecutor(8) as pool:
            while list(pool.map(post, islice(rest, 500))):
                pass

    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in map(decode_node, self.cluster.items(NODES))}

    def pods(self) -> dict[str, Pod]:
        return {pod.name: pod for pod in map(decode_pod, self.cluster.items(PODS))}

    def delete_pods(self, namespace: str = "default") -> None:
        path = f"/api/v1/namespaces/{namespace}/pods"
        self.cluster.request("DELETE", path, {"gracePeriodSeconds": 0}, timeout=300)
