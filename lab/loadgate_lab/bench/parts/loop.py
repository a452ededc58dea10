"""Placement in the closed loop, beside the stock scheduler. Each workload gets a control plane of its own."""

from collections.abc import Mapping
from statistics import fmean

from loadgate_lab.bench.rig import Rig
from loadgate_lab.loop import fleet, workloads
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
            runs.append(fleet.mixed_fleet(lab, MINUTE, seed))
        _note(rig, f"seed {seed}: deviation of CPU", {arm: 100 * runs[-1][arm].deviation for arm in ARMS}, "points")
    deviation = {arm: fmean(run[arm].deviation for run in runs) for arm in ARMS}
    _note(
        rig, "deviation of CPU / stock", {arm: deviation[arm] / deviation[STOCK] for arm in (LEARNED, UNLEARNED)}, "×"
    )
    _note(rig, "node-time above 90% CPU", {arm: 100 * fmean(run[arm].hot for run in runs) for arm in ARMS}, "%")


def _note(rig: Rig, name: str, by_arm: Mapping[str, float], unit: str) -> None:
    for arm, value in by_arm.items():
        rig.note(f"{name}, {_LABELS[arm]}", value, unit)
