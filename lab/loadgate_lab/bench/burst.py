"""A burst of pods through the real scheduler, with sizes and classes at work."""

import time
from collections.abc import Mapping
from typing import Any

from loadgate_cluster.api.sizes import shard_names, write_shard
from loadgate_lab import manifests
from loadgate_lab.bench import population
from loadgate_lab.host.processes import wait_for
from loadgate_lab.lab import Lab
from loadgate_lab.manifests import Manifest
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.model.pods import Workload
from loadgate_policies.upkeep.learning import Learned

# The default of 50 binds a second would hide every difference.
LIFTED_LIMIT = 5000
_WARM_UP = 0.1  # of a burst
_REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
# A pod is matched against all of them, and one in fifty has the last.
CLASSES = [
    {"name": "gpu", "requests": ["nvidia.com/gpu"], "thresholds": {"cpu": "90%"}},
    {"name": "batch", "namespaces": ["batch"], "thresholds": {"cpu": "85%"}, "maxWait": "30m"},
    {"name": "strict", "podSelector": {"example.com/label-0": "value-7"}, "thresholds": {"cpu": "50%"}},
]
_ON_LINUX = {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}]}
_AFFINITY = {
    "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": _ON_LINUX}]}
}
_OVER_ZONES = {"maxSkew": 1, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": "ScheduleAnyway"}


class Burst:
    """Half of the pods stand alone. The rest are Deployments' replicas, which have a learned size and are spread.

    Every second Deployment has its own rule for that, so a quarter of the pods have a soft preference.
    """

    def __init__(self, lab: Lab, count: int) -> None:
        self._lab, self._count = lab, count
        deployments = {name for index in range(count) if (name := _deployment_of(index))}
        for name in deployments:
            lab.cluster.request("POST", _REPLICA_SETS, _replica_set(name))
        size = Learned({"cpu": 0.2, "memory": 2**28}, time.time())
        table = {Workload("default", "Deployment", name): size for name in deployments}
        write_shard(lab.cluster, "default", shard_names(None)[0], table)

    def rate(
        self, configuration: Mapping[str, Any], *, limit: int | None = LIFTED_LIMIT, most: int = 0, picky: bool = False
    ) -> float:
        """Pods a second. They wait for a scheduler that starts after them; its log tells when it bound each.

        In a `picky` burst, every pod also has a preferred node affinity.
        """
        lab, count = self._lab, min(self._count, most or self._count)
        lab.create(_pod(index, {"affinity": _AFFINITY} if picky else {}) for index in range(count))
        # Not --vmodule, which costs time for each node and so would slow the larger sample more.
        scheduler = lab.start_scheduler(configuration, qps=limit, flags=["--v=2"])

        def bound() -> list[str] | None:
            lines = [line for line in scheduler.process.log().splitlines() if "Successfully bound pod" in line]
            return lines if len(lines) >= count else None

        lines = wait_for("the burst to be placed", bound, 600, every=0.5)
        scheduler.process.stop()
        lab.delete_pods()
        # Under its usual limit, the scheduler may send its first hundred at once.
        skipped = int(count * (_WARM_UP if limit else 1 / 2))
        clocks = (line.split()[1].split(":") for line in lines[skipped:])
        times = [int(hours) * 3600 + int(minutes) * 60 + float(seconds) for hours, minutes, seconds in clocks]
        return (len(times) - 1) / ((times[-1] - times[0]) % 86400)


def _deployment_of(index: int) -> str | None:
    turn = index // population.REPLICAS
    return f"burst-{turn}" if turn % 2 else None


def _pod(index: int, spec: Manifest) -> Manifest:
    name, turn = f"burst-{index}", index // population.REPLICAS
    if (deployment := _deployment_of(index)) is None:
        return population.pod(name, "default", size=index, **spec)
    pod = population.replica(population.pod(name, "default", size=turn, **spec), deployment)
    pod["metadata"]["labels"]["app"] = deployment
    if turn % 4 == 3:
        own_rule = _OVER_ZONES | {"labelSelector": {"matchLabels": {"app": deployment}}}
        pod["spec"]["topologySpreadConstraints"] = [own_rule]
    return pod


def _replica_set(deployment: str) -> Manifest:
    """No controller runs. The scheduler spreads replicas by their owner's selector."""
    template = {"metadata": {}, "spec": manifests.pod("")["spec"]}
    spec = manifests.deployment(deployment, population.REPLICAS, template)["spec"]
    return {"metadata": {"name": f"{deployment}-{population.REVISION}"}, "spec": spec}
