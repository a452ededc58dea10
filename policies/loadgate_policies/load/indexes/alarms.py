"""When each node next has to be judged again, although nothing has happened to it."""

import heapq
import math


class Alarms:
    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        self._earliest: dict[str, float] = {}

    def set(self, name: str, due: float) -> None:
        """An earlier alarm for the same node stands, since ringing too soon does no harm."""
        if due < self._earliest.get(name, math.inf):
            self._earliest[name] = due
            heapq.heappush(self._heap, (due, name))

    def take_due(self, now: float) -> list[str]:
        names = []
        while self._heap and self._heap[0][0] < now:
            due, name = heapq.heappop(self._heap)
            if self._earliest.get(name) == due:
                del self._earliest[name]
                names.append(name)
        return names
