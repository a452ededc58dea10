"""What can be worked out of each node's score before any pod asks."""

from collections.abc import Sequence

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.quantities import Resources
from loadgate_policies.placement.scoring import Outlook, outlook_of, raw_scores


class Scoreboard:
    """Follows a view. It holds only the nodes whose load is known."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self.outlooks: dict[str, Outlook] = {}
        self._standings: dict[str, float] = {}  # the raw score before any pod arrives
        view.subscribe(self._refresh)

    def standings(self, names: Sequence[str]) -> tuple[list[float], Outlook | None]:
        """Raw scores before the pod arrives, and the median node's outlook if it has to stand in for unknown ones."""
        try:
            return list(map(self._standings.__getitem__, names)), None
        except KeyError:
            known = sorted((name for name in names if name in self._standings), key=self._standings.__getitem__)
        if not known:
            return [0.0] * len(names), None
        middle = known[len(known) // 2]
        return [self._standings.get(name, self._standings[middle]) for name in names], self.outlooks[middle]

    def _refresh(self, name: str) -> None:
        view = self._view
        outlook = outlook_of(view.policy, view.loads[name], view.use_ratios) if name in view.loads else None
        if outlook:
            self.outlooks[name] = outlook
            (self._standings[name],) = raw_scores(view.policy, [outlook], Resources())
        else:
            self.outlooks.pop(name, None)
            self._standings.pop(name, None)
