"""Runs schedulers side by side on shortened time. Each has a namespace and its own copy of a pool of nodes."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple, TypeVar

from loadgate_cluster.api.pods import decode_pod
from loadgate_lab import manifests
from loadgate_lab.kubelet import Kubelet, Machine, Run
from loadgate_lab.lab import Lab, Service
from loadgate_lab.manifests import Manifest
from loadgate_lab.processes import wait_for
from loadgate_policies.model.keys import REASON_PREFIX
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources, format_duration
from loadgate_policies.policy.loading import load_policy
from loadgate_scheduler.configuration import scheduler_configuration

POOL_LABEL = "lab.example/arm"
NODE_POOL_LABEL = "eks.amazonaws.com/nodegroup"
STOCK, LEARNED, UNLEARNED = "stock", "learned", "unlearned"
ARMS = (STOCK, LEARNED, UNLEARNED)

_T = TypeVar("_T")


class Shape(NamedTuple):
    """The size and background load of a node."""

    cores: int
    own_cpu: float = 0.0  # the share in use that no pod accounts for
    zone: str = ""
    own_memory: float = 0.05
    pool: str = ""  # for an arm that has several
    memory: float | None = None  # bytes; by default 4 GiB for each core
    reserved: Resources | None = None  # the part of its capacity that is not allocatable

    @property
    def size(self) -> Resources:
        return Resources(self.cores, self.memory or self.cores * 4 * 2**30)


class Arm:
    """One scheduler's side of an experiment. Its namespace and its pool of nodes have its name."""

    def __init__(
        self, lab: Lab, kubelet: Kubelet, name: str, scheduler: str, shapes: Sequence[Shape], minute: float
    ) -> None:
        self.lab, self.kubelet, self.name, self.scheduler, self.minute = lab, kubelet, name, scheduler, minute
        self.nodes = {f"{name}-{index + 1}": shape for index, shape in enumerate(shapes)}
        self._cluster = lab.cluster
        self._deployments = f"/apis/apps/v1/namespaces/{name}/deployments"
        self.namespaces: set[str] = set()
        self.add_namespace(name)
        for node, shape in self.nodes.items():
            self.add_node(node, shape)

    def own(self, name: str) -> str:
        """Return the name of this arm's copy of a namespace, a pool or a zone."""
        return f"{self.name}-{name}"

    def add_namespace(self, name: str) -> None:
        self._cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        self.namespaces.add(name)

    def add_node(self, name: str, shape: Shape) -> None:
        machine = self.lab.exporter.machines.setdefault(name, Machine(0, size=shape.size))
        self.nodes[name], machine.cpu, machine.memory = shape, shape.own_cpu, shape.own_memory
        self.lab.create([self.node_manifest(name, shape)])

    def node_manifest(self, name: str, shape: Shape) -> Manifest:
        places = {ZONE_LABEL: shape.zone, NODE_POOL_LABEL: shape.pool}
        labels = {POOL_LABEL: self.name} | {key: self.own(place) for key, place in places.items() if place}
        cores, memory = shape.size
        return manifests.node(name, cpu=cores, memory=f"{memory:.0f}", reserved=shape.reserved, labels=labels)

    def set_own_cpu(self, name: str, share: float) -> None:
        self.nodes[name], self.lab.exporter.machines[name].cpu = self.nodes[name]._replace(own_cpu=share), share

    def pass_time(self, minutes: float) -> None:
        time.sleep(max(0.0, minutes * self.minute))

    def deploy(self, name: str, replicas: int, **pod: Any) -> None:
        """Create a Deployment. `pod` takes the arguments of `manifests.pod`."""
        self._cluster.request("POST", self._deployments, manifests.deployment(name, replicas, self.template(pod)))

    def update(self, name: str, replicas: int, **pod: Any) -> None:
        """Give a Deployment another number of replicas and another template."""
        spec = {"replicas": replicas, "template": self.template(pod)}
        self._cluster.request("PATCH", f"{self._deployments}/{name}", {"spec": spec})

    def create_pod(self, name: str, metadata: Manifest | None = None, **pod: Any) -> None:
        template = self.template(pod)
        whole = template["metadata"] | {"name": name, "namespace": self.name} | (metadata or {})
        self.lab.create([template | {"metadata": whole}])

    def pods(self) -> list[Pod]:
        return [decode_pod(raw) for raw in self._cluster.items(f"/api/v1/namespaces/{self.name}/pods")]

    def delete_pod(self, name: str) -> None:
        self._cluster.request("DELETE", f"/api/v1/namespaces/{self.name}/pods/{name}")

    def running(self, prefix: str = "") -> list[Run]:
        return [run for run in self.runs() if run.is_running and run.name.startswith(prefix)]

    def refused_pods(self) -> set[str]:
        """Return the pods that loadgate has ever kept from every node, going by the scheduler's Events."""
        events = self._cluster.json("GET", "/api/v1/events", params={"fieldSelector": "reason=FailedScheduling"})
        pods = (event["involvedObject"] for event in events["items"] if REASON_PREFIX in event.get("message", ""))
        return {pod["name"] for pod in pods if pod["namespace"] in self.namespaces}

    def restart(self, name: str) -> None:
        self._cluster.request("PATCH", f"{self._deployments}/{name}", manifests.restart())

    def wait_for_rollout(self, name: str) -> None:
        """Wait until the new pods are available and the old ones have stopped."""

        def complete() -> bool:
            found = self._cluster.json("GET", f"{self._deployments}/{name}")
            status, wanted = found["status"], found["spec"]["replicas"]
            counts = [status.get(key) for key in ("replicas", "updatedReplicas", "availableReplicas")]
            current = status.get("observedGeneration") == found["metadata"]["generation"] and counts == [wanted] * 3
            return current and len(self.running(f"{name}-")) == wanted

        wait_for(f"the rollout of {self.name}/{name}", complete, 600)

    def start_job(self, name: str, minutes: float, *, pods: int = 1, **pod: Any) -> None:
        template = self.template(pod | {"duration": minutes * self.minute, "restartPolicy": "Never"})
        body = {"metadata": {"name": name}, "spec": {"template": template, "parallelism": pods, "completions": pods}}
        self._cluster.request("POST", f"/apis/batch/v1/namespaces/{self.name}/jobs", body)

    def runs(self) -> list[Run]:
        return [run for run in self.kubelet.runs() if run.namespace in self.namespaces]

    def cpu(self, at: float | None = None) -> list[float]:
        """Return each node's true demand for CPU as a share of its cores, which may be above 1."""
        moment = time.time() if at is None else at
        shares = {name: shape.own_cpu for name, shape in self.nodes.items()}
        for run in self.runs():
            if run.started <= moment < run.ended and run.node in shares:
                shares[run.node] += run.use.cpu / self.nodes[run.node].cores
        return list(shares.values())

    def template(self, pod: Mapping[str, Any]) -> Manifest:
        """Return a pod template for this arm's scheduler and nodes. `pod` has the arguments of `manifests.pod`."""
        placement: dict[str, Any] = {"schedulerName": self.scheduler, "nodeSelector": {POOL_LABEL: self.name}}
        whole = manifests.pod("", terminationGracePeriodSeconds=math.ceil(self.minute / 2), **placement, **pod)
        return {"metadata": {"annotations": whole["metadata"]["annotations"]}, "spec": whole["spec"]}


class SideBySide:
    """An experiment with one arm for each scheduler. The arms share an annotator.

    The arm `stock` has no extender, `unlearned` has the policy without `sizes`, and any other has the whole policy.
    """

    def __init__(
        self,
        lab: Lab,
        shapes: Sequence[Shape],
        policy: Mapping[str, Any],
        minute: float,
        arms: Sequence[str] = ARMS,
        *,
        qps: int | None = None,
        controllers: Mapping[str, Any] | None = None,
    ) -> None:
        """`controllers` has the arguments of `Lab.start_controllers`."""
        self.lab, self._qps = lab, qps
        self._extenders: list[Service] = []
        self._kubelet, self._minute = lab.start_kubelet(starting=minute / 6, stopping=minute / 6), minute
        self.arms = {name: Arm(lab, self._kubelet, name, name, shapes, minute) for name in arms}
        self.prometheus = lab.start_prometheus(interval=format_duration(minute / 2))
        self.policy_file = lab.write("policy.yaml", policy)
        with ThreadPoolExecutor() as pool:
            flags = ("--policy", self.policy_file, "--prometheus-url", self.prometheus.url)
            annotator = pool.submit(lab.start_service, "annotator", *flags)
            manager = pool.submit(lab.start_controllers, **(controllers or {}))
            self.each(lambda arm: self._start_scheduling(arm, policy))
            self.annotator, _ = annotator.result(), manager.result()
        self.wait_for_readings()

    def wait_for_readings(self) -> None:
        """Wait until every node has a reading, and the extenders have seen them."""

        def have_arrived() -> bool:
            nodes = self.lab.nodes().values()
            seen = (each.metric("loadgate_readings", metric="cpu", state="fresh") for each in self._extenders)
            return all("cpu" in node.annotations for node in nodes) and all(count >= len(nodes) for count in seen)

        wait_for("the first readings", have_arrived)

    def start_mover(self, scheduler: str) -> Service:
        return self.lab.start_service("mover", "--policy", self.policy_file, "--scheduler-name", scheduler)

    def another_arm(self, name: str, scheduler: str, shapes: Sequence[Shape]) -> Arm:
        """Give one of the schedulers another namespace and pool, so that several experiments can run at once."""
        return Arm(self.lab, self._kubelet, name, scheduler, shapes, self._minute)

    def each(self, script: Callable[[Arm], _T]) -> dict[str, _T]:
        """Run a script on all arms at once."""
        # Its threads are daemons, so Ctrl-C does not wait for a script to end.
        with ThreadPool(len(self.arms)) as pool:
            return dict(zip(self.arms, pool.map(script, self.arms.values()), strict=True))

    def refusals(self) -> int:
        return round(
            sum(each.metric("loadgate_filter_outcomes_total", outcome="all_refused") for each in self._extenders)
        )

    def _start_scheduling(self, arm: Arm, policy: Mapping[str, Any]) -> None:
        if arm.name == STOCK:
            self.lab.start_scheduler({"profiles": [{"schedulerName": STOCK}]}, qps=self._qps)
            return
        file = self.lab.write("policy.yaml", {**policy, "sizes": None}) if arm.name == UNLEARNED else self.policy_file
        extender = self.lab.start_service("extender", "--policy", file, "--scheduler-name", arm.name)
        self._extenders.append(extender)
        rules = load_policy(str(file)).policy
        self.lab.start_scheduler(
            scheduler_configuration(extender.url, scheduler_name=arm.name, policy=rules), qps=self._qps
        )
