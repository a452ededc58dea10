"""Runs schedulers side by side on shortened time. Each has a namespace and its own copy of a pool of nodes."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple, TypeVar

from loadgate_lab import manifests
from loadgate_lab.kubelet import Kubelet, Machine, Run
from loadgate_lab.lab import Lab, Service
from loadgate_lab.manifests import Manifest
from loadgate_lab.processes import wait_for
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.model.quantities import Resources, format_duration
from loadgate_policies.policy.loading import load_policy
from loadgate_scheduler.configuration import scheduler_configuration

POOL_LABEL = "lab.example/arm"
STOCK, LEARNED, UNLEARNED = "stock", "learned", "unlearned"
ARMS = (STOCK, LEARNED, UNLEARNED)

_T = TypeVar("_T")


class Shape(NamedTuple):
    """The size and background load of a node, which has 4 GiB for each core."""

    cores: int
    own_cpu: float = 0.0  # the share in use that no pod accounts for
    zone: str = ""


class Arm:
    """One scheduler's side of the experiment. Its namespace, its pool and its scheduler all have its name."""

    def __init__(self, lab: Lab, kubelet: Kubelet, name: str, shapes: Sequence[Shape], minute: float) -> None:
        self.name, self.minute = name, minute
        self.nodes = {f"{name}-{index + 1}": shape for index, shape in enumerate(shapes)}
        self._cluster, self._kubelet = lab.cluster, kubelet
        self._deployments = f"/apis/apps/v1/namespaces/{name}/deployments"

    def pass_time(self, minutes: float) -> None:
        time.sleep(max(0.0, minutes * self.minute))

    def deploy(self, name: str, replicas: int, **pod: Any) -> None:
        """Create a Deployment. `pod` takes the arguments of `manifests.pod`."""
        self._cluster.request("POST", self._deployments, manifests.deployment(name, replicas, self._template(pod)))

    def restart(self, name: str) -> None:
        """Start a rolling update, as `kubectl rollout restart` does."""
        template = {"metadata": {"annotations": {"lab.example/restarted": str(time.time_ns())}}}
        self._cluster.request("PATCH", f"{self._deployments}/{name}", {"spec": {"template": template}})

    def wait_for_rollout(self, name: str) -> None:
        """Wait until the new pods are available and the old ones have stopped."""

        def complete() -> bool:
            found = self._cluster.json("GET", f"{self._deployments}/{name}")
            status, wanted = found["status"], found["spec"]["replicas"]
            counts = [status.get(key) for key in ("replicas", "updatedReplicas", "availableReplicas")]
            current = status.get("observedGeneration") == found["metadata"]["generation"] and counts == [wanted] * 3
            return (
                current
                and sum(run.ended == math.inf and run.name.startswith(f"{name}-") for run in self.runs()) == wanted
            )

        wait_for(f"the rollout of {self.name}/{name}", complete, 600)

    def start_job(self, name: str, minutes: float, **pod: Any) -> None:
        template = self._template(pod | {"duration": minutes * self.minute, "restartPolicy": "Never"})
        body = {"metadata": {"name": name}, "spec": {"template": template}}
        self._cluster.request("POST", f"/apis/batch/v1/namespaces/{self.name}/jobs", body)

    def runs(self) -> list[Run]:
        return [run for run in self._kubelet.runs() if run.namespace == self.name]

    def hosts_of(self, deployment: str, at: float) -> set[str]:
        """Return the nodes that ran a replica of the Deployment at a time."""
        replicas = (run for run in self.runs() if run.name.startswith(f"{deployment}-"))
        return {run.node for run in replicas if run.started <= at < run.ended}

    def cpu(self, at: float | None = None) -> list[float]:
        """Return each node's true demand for CPU as a share of its cores, which may be above 1."""
        moment = time.time() if at is None else at
        shares = {name: shape.own_cpu for name, shape in self.nodes.items()}
        for run in self.runs():
            if run.started <= moment < run.ended:
                shares[run.node] += run.use.cpu / self.nodes[run.node].cores
        return list(shares.values())

    def _template(self, pod: Mapping[str, Any]) -> Manifest:
        placement: dict[str, Any] = {"schedulerName": self.name, "nodeSelector": {POOL_LABEL: self.name}}
        whole = manifests.pod("", terminationGracePeriodSeconds=math.ceil(self.minute / 2), **placement, **pod)
        return {"metadata": {"annotations": whole["metadata"]["annotations"]}, "spec": whole["spec"]}


class SideBySide:
    """An experiment with one arm for each scheduler. The arms share an annotator.

    The arm `stock` has no extender, `unlearned` has the policy without `sizes`, and any other has the whole policy.
    """

    def __init__(
        self, lab: Lab, shapes: Sequence[Shape], policy: Mapping[str, Any], minute: float, arms: Sequence[str] = ARMS
    ) -> None:
        self.lab = lab
        self._extenders: list[Service] = []
        kubelet = lab.start_kubelet(starting=minute / 6, stopping=minute / 6)
        self.arms = {name: Arm(lab, kubelet, name, shapes, minute) for name in arms}
        for arm in self.arms.values():
            self._add_pool(arm)
        self.prometheus = lab.start_prometheus(interval=format_duration(minute / 2))
        self.policy_file = lab.write("policy.yaml", policy)
        with ThreadPoolExecutor() as pool:
            flags = ("--policy", self.policy_file, "--prometheus-url", self.prometheus.url)
            annotator, controllers = (
                pool.submit(lab.start_service, "annotator", *flags),
                pool.submit(lab.start_controllers),
            )
            self.each(lambda arm: self._start_scheduling(arm, policy))
            self.annotator, _ = annotator.result(), controllers.result()
        wait_for("the first readings", lambda: all("cpu" in node.annotations for node in lab.nodes().values()))

    def each(self, script: Callable[[Arm], _T]) -> dict[str, _T]:
        """Run a script on all arms at once."""
        # Its threads are daemons, so Ctrl-C does not wait for a script to end.
        with ThreadPool(len(self.arms)) as pool:
            return dict(zip(self.arms, pool.map(script, self.arms.values()), strict=True))

    def taints_added(self) -> int:
        return round(self.annotator.metric("loadgate_taint_changes_total", change="added"))

    def refusals(self) -> int:
        return round(
            sum(each.metric("loadgate_filter_outcomes_total", outcome="all_refused") for each in self._extenders)
        )

    def _add_pool(self, arm: Arm) -> None:
        self.lab.cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": arm.name}})
        for name, shape in arm.nodes.items():
            size = Resources(shape.cores, shape.cores * 4 * 2**30)
            self.lab.exporter.machines[name] = Machine(shape.own_cpu, memory=0.05, size=size)
            labels = {POOL_LABEL: arm.name} | ({ZONE_LABEL: shape.zone} if shape.zone else {})
            self.lab.create([manifests.node(name, cpu=size.cpu, memory=f"{size.memory:.0f}", labels=labels)])

    def _start_scheduling(self, arm: Arm, policy: Mapping[str, Any]) -> None:
        if arm.name == STOCK:
            self.lab.start_scheduler({"profiles": [{"schedulerName": STOCK}]})
            return
        file = self.lab.write("policy.yaml", {**policy, "sizes": None}) if arm.name == UNLEARNED else self.policy_file
        extender = self.lab.start_service("extender", "--policy", file, "--scheduler-name", arm.name)
        self._extenders.append(extender)
        rules = load_policy(str(file)).policy
        self.lab.start_scheduler(scheduler_configuration(extender.url, scheduler_name=arm.name, policy=rules))
