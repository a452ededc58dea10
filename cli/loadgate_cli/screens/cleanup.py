"""`cleanup`: what went, and what still depends on our scheduler."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from loadgate_annotator.removal.cleanup import Cleaned
from loadgate_cluster.api.events import Subject


def cleanup_json(done: Cleaned, dependants: list[Subject] | None) -> dict[str, Any]:
    return asdict(done) | ({} if dependants is None else {"dependants": list(map(str, dependants))})


def cleanup_lines(done: Cleaned, dependants: list[Subject], release: str | None, *, dry_run: bool) -> Iterator[str]:
    verb = "Would remove" if dry_run else "Removed"
    yield f"{verb} {done.annotations:,} annotations and {done.taints:,} taints from {done.nodes:,} nodes."
    if done.sizes:
        yield f"{verb} the table of learned sizes, in {done.sizes:,} ConfigMaps."
    if release:
        yield f"Only what belongs to the release named {release} counts."
    if dependants:
        yield "These still name our scheduler. Take schedulerName out of each workload, and delete each pod:"
        yield from (f"  {subject}" for subject in dependants)
