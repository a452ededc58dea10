"""Lists and runs the benchmarks, in an order in which the cluster only has to grow."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from statistics import fmean

from loadgate_lab.bench import planning, preview, services, throughput, two_schedulers, waiting
from loadgate_lab.bench.benchmark import Benchmark, Figure, Settings
from loadgate_lab.lab import Lab
from loadgate_lab.loop import drift, growing_day, incidents, preemption, workloads
from loadgate_lab.loop.company.day import Day, mean_balance, measure_day
from loadgate_lab.loop.company.generator import make_company
from loadgate_lab.loop.side_by_side import LEARNED, STOCK, UNLEARNED

# One minute of the preset lasts this many seconds. Kubernetes stamps pods to the second, so it cannot be much shorter.
MINUTE = 2.0
SEEDS = (1, 2, 3)
_PREEMPTIONS = 20
_VARIANTS = {"company": None, "95% full": 0.95}
# For each field of `Balance`: its name, its unit, and whether its ratio to stock is recorded too.
_BALANCE = {
    "deviation": ("deviation of CPU within a pool", "points", True),
    "above_70": ("node-time above 70% CPU", "%", True),
    "above_90": ("node-time above 90% CPU", "%", True),
    "general_deviation": ("deviation of CPU in the general pool", "points", True),
    "general_above_70": ("node-time above 70% CPU in the general pool", "%", True),
    "on_one_node": ("services with every replica on one node", "%", False),
    "in_one_zone": ("services with every replica in one zone", "%", False),
}
_LABELS = {
    STOCK: "stock",
    LEARNED: "learned sizes",
    UNLEARNED: "no sizes",
    growing_day.GENEROUS: "stock with requests at twice the use",
    drift.RELIEF: "relief",
    drift.DESCHEDULED: "loadgate and the descheduler",
}


def table(bench: Benchmark) -> None:
    with bench.another_lab() as lab:
        hottest = {arm: 100 * max(shares) for arm, shares in workloads.wrong_requests(lab, MINUTE).items()}
    _record(bench, "wrong requests: hottest node after any of three updates", hottest, "%")
    for name, figure, unit, workload in (
        ("short Jobs", "finished", "Jobs", workloads.short_jobs),
        ("generous requests", "rolling update", "s", workloads.generous_requests),
    ):
        with bench.another_lab() as lab:
            held = workload(lab, MINUTE)
        _record(bench, f"{name}: {figure}", held.by_arm, unit)
        bench.record(f"{name}: tries with every node refused", held.refusals, "tries")
    with bench.another_lab() as lab:
        _record(bench, "pack: nodes used by 8 small replicas", workloads.small_deployment(lab, MINUTE), "nodes")


def company(bench: Benchmark) -> None:
    for variant, full in _VARIANTS.items():
        days = []
        for seed in SEEDS:
            with bench.another_lab() as lab:
                days.append(measure_day(lab, MINUTE, make_company(seed, full=full)))
            deviation = {arm: 100 * day.balance.deviation for arm, day in days[-1].items()}
            _record(bench, f"{variant}, seed {seed}: deviation of CPU within a pool", deviation, "points")
        record_days(bench, variant, days)


def record_days(bench: Benchmark, variant: str, days: Sequence[Mapping[str, Day]]) -> None:
    """Record the mean of each share over the days, and the sum of each count."""
    means = {arm: mean_balance([day[arm].balance for day in days]) for arm in days[0]}
    for field, (name, unit, has_ratio) in _BALANCE.items():
        values = {arm: 100 * getattr(balance, field) for arm, balance in means.items()}
        _record(bench, f"{variant}: {name}", values, unit)
        if has_ratio and (stock := values.pop(STOCK)):
            _record(bench, f"{variant}: {name} / stock", {arm: value / stock for arm, value in values.items()}, "×")
    for field, name, unit in (
        ("pods", "pods placed", "pods"),
        ("pending", "time Pending", "pod-minutes"),
        ("held_back", "pods that loadgate held back", "pods"),
    ):
        totals = {arm: sum(getattr(day[arm], field) for day in days) for arm in means}
        _record(bench, f"{variant}: {name}", totals, unit)


def each_incident(bench: Benchmark) -> None:
    with bench.another_lab() as lab:
        outcomes = incidents.run_incidents(lab, MINUTE)
    for name, by_arm in outcomes.items():
        _record(bench, f"{name}: hottest node", {arm: 100 * each.hottest for arm, each in by_arm.items()}, "%")
        bench.record(f"{name}: pods that loadgate held back", by_arm[LEARNED].held_back, "pods")


def preemptions(bench: Benchmark) -> None:
    with bench.another_lab() as lab:
        trials = preemption.random_preemptions(lab, MINUTE, range(_PREEMPTIONS))
    arms = {arm: [trial[arm] for trial in trials] for arm in (STOCK, LEARNED)}
    _record(bench, "default: evicted", {arm: sum(each.evicted for each in arms[arm]) for arm in arms}, "pods")
    placed = {arm: sum(each.seconds is not None for each in arms[arm]) for arm in arms}
    _record(bench, f"default: urgent pods placed, of {_PREEMPTIONS}", placed, "pods")
    delays = [(trial[LEARNED].seconds or 0) - (trial[STOCK].seconds or 0) for trial in trials]
    bench.record("default: longest delay beyond stock", max(delays), "s")


def relief(bench: Benchmark) -> None:
    for after, others in ((5, (STOCK, LEARNED)), (2, (drift.DESCHEDULED,))):
        runs, title = [], f"after {after}m"
        for seed in SEEDS:
            with bench.another_lab() as lab:
                runs.append(drift.drifting_load(lab, MINUTE, seed, others, after=after))
            excess = {arm: each.excess for arm, each in runs[-1].items()}
            _record(bench, f"{title}, seed {seed}: excess CPU", excess, "point-minutes")
        for field, name, unit in (
            ("excess", "excess CPU", "point-minutes"),
            ("evictions", "evictions", "pods"),
            ("early_evictions", "evictions while steady or in a spike", "pods"),
            ("lacking", "time that services lacked a replica", "minutes"),
        ):
            totals = {arm: sum(getattr(run[arm], field) for run in runs) for arm in runs[0]}
            _record(bench, f"{title}: {name}", totals, unit)
        bench.record(f"{title}: pods that may move", 100 * fmean(run[drift.RELIEF].movable for run in runs), "%")


def autoscaling(bench: Benchmark) -> None:
    for title, quick_relief in (("default relief", False), ("quick relief", True)):
        days = []
        for seed in SEEDS[: bench.settings.rounds]:
            with bench.another_lab() as lab:
                days.append(growing_day.growing_day(lab, MINUTE, seed, quick_relief=quick_relief))
        for field, name, unit, scale in (
            ("node_minutes", "nodes", "node-minutes", 1),
            ("above_70", "node-time above 70% CPU", "%", 100),
            ("above_90", "node-time above 90% CPU", "%", 100),
            ("pending", "time Pending", "pod-minutes", 1),
            ("short_lived_nodes", "nodes added and removed within 30 minutes", "nodes", 1),
        ):
            means = {arm: scale * fmean(getattr(day[arm], field) for day in days) for arm in days[0]}
            _record(bench, f"{title}: {name}", means, unit)


def _record(bench: Benchmark, name: str, by_arm: Mapping[str, float], unit: str) -> None:
    for arm, value in by_arm.items():
        bench.record(f"{name}, {_LABELS[arm]}", value, unit)


def _scaling(bench: Benchmark) -> None:
    for divisor in (10, 1):
        nodes = max(1, bench.settings.nodes // divisor)
        bench.grow(nodes)
        services.annotator_footprint(bench)
        bench.grow(nodes, bench.settings.pods // divisor)
        services.extender_footprint(bench)


# Parts in one group share a control plane. The first group's has no bound pods, whose listing by each new
# scheduler would take most of the time.
_GROUPS: tuple[dict[str, Callable[[Benchmark], None]], ...] = (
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
    {
        "workloads": table,
        "fleet": company,
        "incidents": each_incident,
        "preemption": preemptions,
        "two-schedulers": two_schedulers.run,
        "relief": relief,
        "autoscaling": autoscaling,
        "planning": planning.run,
        "prediction": partial(preview.predictions, minute=MINUTE),
        "preview": preview.cost,
        "requests": preview.cost_of_requests,
    },
)
PARTS = [name for group in _GROUPS for name in group]
DEFAULT_PARTS = ["router", "throughput", "annotator", "soak", "scaling", "relist", "latency"]


def run_parts(
    parts: Collection[str], settings: Settings, kubernetes: str | None, say: Callable[[str], None]
) -> list[Figure]:
    figures: list[Figure] = []
    for group in _GROUPS:
        if group.keys().isdisjoint(parts):
            continue
        with Lab(kubernetes) as lab:
            bench, base = Benchmark(lab, settings, say), len(lab.processes.started)
            for bench.part in (name for name in group if name in parts):
                say(f"Measuring {bench.part}")
                group[bench.part](bench)
                bench.say_what_the_lab_takes()
                lab.processes.stop_after(base)
            figures += bench.figures
    return figures
