"""Finding a node that would take a waiting pod."""

from collections.abc import Collection, Container, Hashable, Sequence
from typing import NamedTuple

from loadgate_policies.load.view import LoadView
from loadgate_policies.placement.entry import Placement, Question
from loadgate_policies.upkeep.recalls.claims import Claims
from loadgate_policies.upkeep.recalls.doubts import Doubts
from loadgate_policies.upkeep.recalls.vacancies import Vacancies
from loadgate_policies.upkeep.recalls.waiter import Waiter


class Outlook(NamedTuple):
    """What the filter would say now."""

    open_nodes: Sequence[str] = ()  # those that pass, leaving `maxWait` aside
    ceilings: Sequence[str] = ()  # the metrics whose ceiling is in force
    some_node: bool = False  # one passes, if only by `maxWait`


class Finder:
    def __init__(self, view: LoadView, placement: Placement) -> None:
        self._view, self._placement = view, placement
        self._vacancies = Vacancies(view)
        self._doubts: dict[Hashable, Doubts] = {}
        self.claims = Claims(view)

    def doubts_of(self, waiter: Waiter) -> Doubts:
        return self._doubts.setdefault(waiter.kin, Doubts())

    def expire(self, kins: Collection[Hashable], now: float) -> None:
        """`kins` are those of the pods that still wait."""
        self._doubts = {kin: doubts for kin, doubts in self._doubts.items() if kin in kins}
        self._vacancies.expire(now)

    def vacancies_for(self, waiter: Waiter, now: float) -> list[str]:
        vacancies, doubts = self._vacancies.of(waiter.subject, now), self._doubts.get(waiter.kin)
        return [each.node for each in vacancies if doubts is None or doubts.allow(each, now)]

    def outlook(self, waiter: Waiter, hopes: Sequence[str], now: float) -> Outlook:
        """On these nodes. Those that were offered have a say in whether a ceiling is in force."""
        names = [name for name in dict.fromkeys((*hopes, *waiter.offered)) if name in self._view.loads]
        decision = self._placement.decide(waiter.subject.pod, names, now, Question.ADMIT)
        passed = set(() if decision.overdue else decision.passed)
        return Outlook([name for name in hopes if name in passed], decision.ceilings.in_force, bool(decision.passed))

    def best(self, waiter: Waiter, outlook: Outlook, now: float, reserved: Container[str]) -> str | None:
        """Of the open nodes, one with room beside the pods that were already called to it."""
        if not outlook.open_nodes:
            return None
        view, pod = self._view, waiter.subject.pod
        zones, siblings = set(map(view.zones.of.get, waiter.offered)), view.residents.siblings_by_node(pod)

        def demerit(name: str) -> tuple[bool, int, float]:
            """A zone that was never offered is probably closed to the pod, as by a volume."""
            company = siblings.get(name, 0) + len(self.claims.on(name))
            return view.zones.of.get(name) not in zones, company, view.loads[name].pressure

        for name in sorted(outlook.open_nodes, key=demerit):
            if waiter.sampled and (name in reserved or self._is_on_trial(waiter, name)):
                continue
            if self.claims.leave_room(name, pod, outlook.ceilings, now):
                return name
        return None

    def _is_on_trial(self, waiter: Waiter, node: str) -> bool:
        """Of pods with rules that we cannot evaluate, one goes ahead to show that the node will do."""
        if not waiter.subject.constraints.left_out or node in self.doubts_of(waiter).proven:
            return False
        return any(claim.kin == waiter.kin for claim in self.claims.on(node))
