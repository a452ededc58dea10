"""A burst of pods through the real scheduler, with sizes and classes at work."""

import signal
import time
from collections.abc import Callable, Mapping
from statistics import median, quantiles
from typing import Any

from loadgate_cluster.api.sizes import shard_names, write_shard
from loadgate_lab import manifests
from loadgate_lab.bench import population
from loadgate_lab.bench.baseline import SHORTLIST
from loadgate_lab.bench.rig import Rig
from loadgate_lab.lab import Lab
from loadgate_lab.manifests import Manifest
from loadgate_lab.processes import wait_for
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.model.pods import Workload
from loadgate_policies.placement.sample import OUR_PERCENT
from loadgate_policies.sizes.learning import Learned
from loadgate_scheduler.configuration import scheduler_configuration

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


_ALONE, _OURS, _DO_NOTHING = "scheduler alone", "loadgate", "do-nothing extender"
_OUR_SAMPLE = "scheduler alone, at our sample"
_CONTEXT_EVERY = 4  # rounds, for the arms that have no target

# Each starts what it needs, and returns the scheduler's configuration.
Arms = Mapping[str, Callable[[], Mapping[str, Any]]]
Rates = dict[str, float]  # of one round, by arm


def run(rig: Rig) -> None:
    rig.grow(rig.settings.nodes)
    burst = Burst(rig.lab, rig.settings.burst)

    def ours(**overrides: Any) -> dict[str, Any]:
        return scheduler_configuration(rig.start_extender(classes=CLASSES, **overrides).url)

    # Each run gets a new extender, so that none works off the events of another's run. Arms that are compared
    # with each other run back to back, because a shared machine's speed drifts.
    headline: Arms = {_OURS: ours, _ALONE: dict, "loadgate, shortlist 1": lambda: ours(scoring={"shortlist": 1})}
    context: Arms = {
        _OUR_SAMPLE: lambda: {"percentageOfNodesToScore": OUR_PERCENT},
        f"loadgate, shortlist {SHORTLIST}": lambda: ours(scoring={"shortlist": SHORTLIST}),
        _DO_NOTHING: lambda: scheduler_configuration(rig.start_baseline().url),
        f"do-nothing, shortlist {SHORTLIST}": lambda: scheduler_configuration(f"{rig.start_baseline().url}/short"),
    }
    rounds = [
        _race(rig, burst, headline if turn % _CONTEXT_EVERY else {**headline, **context}, limit=LIFTED_LIMIT)
        for turn in range(rig.settings.rounds)
    ]
    for name in rounds[0]:
        rig.note(name, median(rates[name] for rates in rounds if name in rates), "pods/s")
    for name in (name for name in rounds[0] if name != _ALONE):
        _compare(rig, f"{name} / alone", rounds, name, _ALONE)
    _compare(rig, "loadgate / do-nothing", rounds, _OURS, _DO_NOTHING)
    _compare(rig, "loadgate / alone at our sample", rounds, _OURS, _OUR_SAMPLE)

    pair: Arms = {_OURS: ours, _ALONE: dict}
    picky = [_race(rig, burst, pair, picky=True) for _ in range(rig.settings.rounds)]
    _compare(rig, "every pod has a preferred affinity: loadgate / alone", picky, _OURS, _ALONE)

    for name, rate in _race(rig, burst, pair, limit=None).items():
        rig.note(f"{name}, at the usual limit of 50 binds a second", rate, "pods/s")

    frozen = rig.start_extender()
    frozen.process.send(signal.SIGSTOP)
    rig.note("a frozen extender costs each pod", 1 / burst.rate(scheduler_configuration(frozen.url), most=5), "s")


def _race(rig: Rig, burst: Burst, arms: Arms, **options: Any) -> Rates:
    rates, before = {}, len(rig.lab.processes.started)
    for name, start in arms.items():
        rates[name] = burst.rate(start(), **options)
        rig.lab.processes.stop_after(before)
    rig.say("Round: " + "; ".join(f"{name} {rate:.0f}" for name, rate in rates.items()))
    return rates


def _compare(rig: Rig, name: str, rounds: list[Rates], ours: str, theirs: str) -> None:
    ratios = [rates[ours] / rates[theirs] for rates in rounds if ours in rates and theirs in rates]
    rig.note(name, median(ratios), "×")
    if len(ratios) > 1:
        lower, _, upper = quantiles(ratios, method="inclusive")
        rig.note(f"{name}, lower quartile", lower, "×")
        rig.note(f"{name}, upper quartile", upper, "×")
        rig.note(f"{name}, worst round", min(ratios), "×")
