"""Patching many nodes, so that those which refuse or hang hold up no others."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from loadgate_annotator.writing.pacing import RETRY
from loadgate_annotator.writing.patches import Patch, Patcher
from loadgate_annotator.writing.workers import WORKERS
from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError
from loadgate_policies.model.nodes import Node

# A pass then gives way to the next, which may have something more urgent.
_LONGEST_PASS = 3.0


class Sweep:
    """For one kind of patch, since a node may refuse one kind and take another. Call `run` again and again."""

    def __init__(self, patcher: Patcher, failure: str, on_patched: Callable[[Node], None] = lambda _: None) -> None:
        """`failure` is what the log says."""
        self._patcher, self._failure, self._on_patched = patcher, failure, on_patched
        self._pool = ThreadPoolExecutor(WORKERS)
        self.failing: dict[str, float] = {}  # node → when its last patch failed

    def run(self, names: Iterable[str], change: Callable[[Node], Patch | None]) -> None:
        """In the order given. Nodes that failed before come last, and only for as long as some succeed."""
        began, names = time.monotonic(), list(names)
        self.failing = {name: when for name, when in self.failing.items() if self._patcher.nodes.get(name)}
        untried = [name for name in names if name not in self.failing]
        again = [name for name in names if began - self.failing.get(name, began) >= RETRY]
        again.sort(key=self.failing.__getitem__)
        for queue, is_retry in ((untried, False), (again, True)):
            for start in range(0, len(queue), WORKERS):
                succeeded = list(self._pool.map(lambda name: self._patch(name, change), queue[start : start + WORKERS]))
                if time.monotonic() - began > _LONGEST_PASS or (is_retry and not any(succeeded)):
                    return

    def _patch(self, name: str, change: Callable[[Node], Patch | None]) -> bool:
        try:
            patched = self._patcher.update(name, change)
        except ApiError as error:
            self.failing[name] = time.monotonic()
            logs.recurring(self._failure, node=name, error=error)
            return False
        self.failing.pop(name, None)
        if patched:
            self._on_patched(patched)
        return True
