"""The benchmarks, in an order in which the cluster only has to grow."""

from collections.abc import Callable, Collection, Mapping
from statistics import fmean

from loadgate_lab.bench import services, throughput, waiting
from loadgate_lab.bench.rig import Figure, Rig, Settings
from loadgate_lab.lab import Lab
from loadgate_lab.loop import workloads
from loadgate_lab.loop.arena import ARMS, LEARNED, STOCK, UNLEARNED

# The preset's minute, in seconds. Kubernetes stamps pods to the second, so it cannot be much shorter.
MINUTE = 2.0
SEEDS = (1, 2, 3)
_LABELS = {STOCK: "stock", LEARNED: "learned sizes", UNLEARNED: "no sizes"}


def table(rig: Rig) -> None:
    with rig.another_lab() as lab:
        hottest = {arm: 100 * max(shares) for arm, shares in workloads.wrong_requests(lab, MINUTE).items()}
    _note(rig, "wrong requests: hottest node after any of three updates", hottest, "%")
    for name, figure, unit, workload in (
        ("short Jobs", "finished", "Jobs", workloads.short_jobs),
        ("generous requests", "rolling update", "s", workloads.generous_requests),
    ):
        with rig.another_lab() as lab:
            held = workload(lab, MINUTE)
        _note(rig, f"{name}: {figure}", held.by_arm, unit)
        rig.note(f"{name}: tries with every node refused", held.refusals, "tries")
        rig.note(f"{name}: taints set", held.taints, "taints")
    with rig.another_lab() as lab:
        _note(rig, "pack: nodes used by 8 small replicas", workloads.small_deployment(lab, MINUTE), "nodes")


def mixed(rig: Rig) -> None:
    runs = []
    for seed in SEEDS:
        with rig.another_lab() as lab:
            runs.append(workloads.mixed_fleet(lab, MINUTE, seed))
        _note(rig, f"seed {seed}: deviation of CPU", {arm: 100 * runs[-1][arm].deviation for arm in ARMS}, "points")
    deviation = {arm: fmean(run[arm].deviation for run in runs) for arm in ARMS}
    _note(
        rig, "deviation of CPU / stock", {arm: deviation[arm] / deviation[STOCK] for arm in (LEARNED, UNLEARNED)}, "×"
    )
    _note(rig, "node-time above 90% CPU", {arm: 100 * fmean(run[arm].hot for run in runs) for arm in ARMS}, "%")


def _note(rig: Rig, name: str, by_arm: Mapping[str, float], unit: str) -> None:
    for arm, value in by_arm.items():
        rig.note(f"{name}, {_LABELS[arm]}", value, unit)


def _scaling(rig: Rig) -> None:
    for divisor in (10, 1):
        nodes = max(1, rig.settings.nodes // divisor)
        rig.grow(nodes)
        services.annotator_footprint(rig)
        rig.grow(nodes, rig.settings.pods // divisor)
        services.extender_footprint(rig)


# Parts in one group share a control plane. The first group's has no bound pods, whose listing by each new
# scheduler would take most of the time.
_GROUPS: tuple[dict[str, Callable[[Rig], None]], ...] = (
    {"router": services.router, "throughput": throughput.run, "annotator": services.annotator, "soak": services.soak},
    {
        "scaling": _scaling,
        "relist": services.relist,
        "latency": services.latency,
        "reports": services.reports,
        "sizes": services.sizes,
    },
    {"waiting": waiting.run},
    {"waiting-pool": waiting.in_a_pool},
    {"workloads": table, "fleet": mixed},
)
PARTS = [name for group in _GROUPS for name in group]
_ONLY_WHEN_NAMED = ("sizes", "reports", "waiting", "waiting-pool", "workloads", "fleet")
DEFAULT_PARTS = [name for name in PARTS if name not in _ONLY_WHEN_NAMED]


def run_parts(
    parts: Collection[str], settings: Settings, kubernetes: str | None, say: Callable[[str], None]
) -> list[Figure]:
    figures: list[Figure] = []
    for group in _GROUPS:
        if group.keys().isdisjoint(parts):
            continue
        with Lab(kubernetes) as lab:
            rig, base = Rig(lab, settings, say), len(lab.processes.started)
            for rig.part in (name for name in group if name in parts):
                say(f"Measuring {rig.part}")
                group[rig.part](rig)
                lab.processes.stop_after(base)
            figures += rig.figures
    return figures
