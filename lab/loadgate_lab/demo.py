"""The same pods placed twice on the same nodes: by the stock scheduler, then with loadgate."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from loadgate_lab import manifests
from loadgate_lab.exporter import Machine
from loadgate_lab.host.processes import wait_for
from loadgate_lab.lab import Lab
from loadgate_lab.quick import quick_policy
from loadgate_policies.model.keys import PREFIX, WAITING_PODS
from loadgate_policies.model.readings import parse_reading
from loadgate_scheduler.configuration import scheduler_configuration

# Load that no request accounts for: what makes the stock scheduler blind.
BACKGROUND = {f"node-{n}": load for n, load in enumerate((0.74, 0.62, 0.50, 0.35, 0.20, 0.14, 0.08, 0.05), 1)}
PODS = 56
POD_CPU = "500m"
_SETTLE = 7  # seconds: the quick policy's window, a scrape and a period


@dataclass(frozen=True)
class Placement:
    pods: Counter[str]
    cpu: dict[str, float]


@dataclass(frozen=True)
class Demo:
    stock: Placement
    loadgate: Placement
    threshold: float
    hot_node: str
    annotations: dict[str, str]
    event: str
    policy_file: Path
    prometheus_url: str


def run_demo(lab: Lab, say: Callable[[str], None]) -> Demo:
    say("Starting Prometheus, two kube-schedulers, the annotator and the extender")
    lab.create(manifests.node(name) for name in BACKGROUND)
    lab.exporter.machines = {name: Machine(load) for name, load in BACKGROUND.items()}
    lab.start_kubelet()
    policy = quick_policy()
    policy_file = lab.write("policy.yaml", policy)
    prometheus = lab.start_prometheus()
    extender = lab.start_service("extender", "--policy", policy_file, "--scheduler-name", "loadgate")
    lab.start_service("annotator", "--policy", policy_file, "--prometheus-url", prometheus.url)
    lab.start_scheduler()
    lab.start_scheduler(scheduler_configuration(extender.url, scheduler_name="loadgate"))

    say(f"Placing {PODS} pods with the stock scheduler")
    stock = _place(lab, "default-scheduler")
    lab.delete_pods()
    say("Removing them, and placing the same pods with loadgate")
    ours = _place(lab, "loadgate")

    hot = max(BACKGROUND, key=BACKGROUND.__getitem__)
    lab.create([manifests.pod("picky", schedulerName="loadgate", nodeSelector={"kubernetes.io/hostname": hot})])
    params = {"fieldSelector": "involvedObject.name=picky"}
    events = wait_for(
        "the refused pod's event",
        lambda: lab.cluster.json("GET", "/api/v1/namespaces/default/events", params=params)["items"],
    )
    annotations = {PREFIX + key: text for key, text in lab.nodes()[hot].annotations.items() if key != WAITING_PODS}
    threshold = float(policy["metrics"]["cpu"]["threshold"].rstrip("%")) / 100
    return Demo(stock, ours, threshold, hot, annotations, events[0]["message"], policy_file, prometheus.url)


def _place(lab: Lab, scheduler: str) -> Placement:
    _settled_cpu(lab)
    lab.create(manifests.pod(f"web-{n}", cpu=POD_CPU, schedulerName=scheduler) for n in range(PODS))
    wait_for("the pods to run", lambda: all(pod.started for pod in lab.pods().values()))
    return Placement(Counter(pod.node for pod in lab.pods().values()), _settled_cpu(lab))


def _settled_cpu(lab: Lab) -> dict[str, float]:
    """What the annotator writes once Prometheus has seen the present state for a whole window."""
    since = time.time() + _SETTLE

    def readings() -> dict[str, float] | None:
        parsed = {name: parse_reading(node.annotations.get("cpu", "")) for name, node in lab.nodes().items()}
        fresh = {name: reading.value for name, reading in parsed.items() if reading and reading.time >= since}
        return fresh if len(fresh) == len(parsed) else None

    return wait_for("fresh readings", readings)
