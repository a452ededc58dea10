"""Reading answers so that, however many there are, few of them are in memory."""

import mmap
import threading
import time
from contextlib import ExitStack

from loadgate_annotator.sources.protocol import TooCostly

# Every metric may hold an answer of this size at once. Larger ones take turns, and wait unread meanwhile.
SMALL = 2**18
_one_large_answer = threading.Lock()


class Body:
    """In a map, which takes memory only as it fills and gives all of it back. The heap would keep it."""

    def __init__(self, limit: int, mend: str, in_use: ExitStack) -> None:
        """A large one keeps its turn until `in_use` closes."""
        self._limit, self._mend, self._in_use = limit, mend, in_use
        self._map = mmap.mmap(-1, limit)
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        """Since it was made, less any wait for its turn."""
        return time.monotonic() - self._began

    def add(self, chunk: bytes) -> None:
        before = self._map.tell()
        if before + len(chunk) > self._limit:
            raise TooCostly(f"the answer is over the limit of {self._limit >> 20} MiB; {self._mend}")
        if before <= SMALL < before + len(chunk):
            asked = time.monotonic()
            self._in_use.enter_context(_one_large_answer)
            self._began += time.monotonic() - asked
        self._map.write(chunk)

    def content(self) -> memoryview:
        return memoryview(self._map)[: self._map.tell()]
