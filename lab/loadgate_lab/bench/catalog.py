"""The benchmarks, in an order in which the cluster only has to grow."""

from collections.abc import Callable, Collection

from loadgate_lab.bench.parts import annotator, extender, loop, reports, router, sizes, throughput, waiting
from loadgate_lab.bench.rig import Figure, Rig, Settings
from loadgate_lab.lab import Lab


def _scaling(rig: Rig) -> None:
    for divisor in (10, 1):
        nodes = max(1, rig.settings.nodes // divisor)
        rig.grow(nodes)
        annotator.footprint(rig)
        rig.grow(nodes, rig.settings.pods // divisor)
        extender.footprint(rig)


# Parts in one group share a control plane. The first group's has no bound pods, whose listing by each new
# scheduler would take most of the time.
_GROUPS: tuple[dict[str, Callable[[Rig], None]], ...] = (
    {"router": router.run, "throughput": throughput.run, "annotator": annotator.run, "soak": extender.soak},
    {
        "scaling": _scaling,
        "relist": extender.relist,
        "latency": extender.latency,
        "reports": reports.run,
        "sizes": sizes.run,
    },
    {"waiting": waiting.run},
    {"waiting-pool": waiting.in_a_pool},
    {"workloads": loop.table, "fleet": loop.mixed},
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
