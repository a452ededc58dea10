"""The cool nodes that a waiting pod could use, as far as we can tell, wherever in the cluster they are."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.pods import Pod

_GOOD_FOR = 1.0
_UNUSED_AFTER = 120.0
_ROUNDING = 1 + 1e-9


class Vacancy(NamedTuple):
    node: str
    since: float  # when it last changed: it became cool or suitable, or a pod came or went


class _Survey(NamedTuple):
    """The nodes that are cool and suitable for pods with the same constraints and class. Each has a row."""

    taken: float
    names: list[str]
    free: NDArray[np.float64]  # cores and bytes that are not requested
    pods: list[int]
    since: list[float]

    def with_room_for(self, pod: Pod) -> list[Vacancy]:
        if not self.names:
            return []
        rows = np.flatnonzero((np.maximum(self.free, 0) * _ROUNDING >= pod.requests).all(axis=1))
        return [Vacancy(self.names[row], self.since[row]) for row in rows.tolist()]


class Vacancies:
    """A survey goes over every cool node, so pods that are alike share one, and it lasts a moment."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._surveys: dict[Hashable, _Survey] = {}

    def of(self, subject: ConstrainedPod, now: float) -> list[Vacancy]:
        pod_class = self._view.policy.class_of(subject.pod)
        key = subject.constraints.fingerprint, pod_class and pod_class.name
        survey = self._surveys.get(key)
        if survey is None or abs(now - survey.taken) >= _GOOD_FOR:
            survey = self._surveys[key] = self._survey(subject, survey, now)
        return [each for each in survey.with_room_for(subject.pod) if each.node in self._view.loads]

    def expire(self, now: float) -> None:
        self._surveys = {key: each for key, each in self._surveys.items() if now - each.taken < _UNUSED_AFTER}

    def _survey(self, subject: ConstrainedPod, last: _Survey | None, now: float) -> _Survey:
        view = self._view
        hot = view.hot_for(view.policy.class_of(subject.pod)).by_node
        unchanged = dict(zip(zip(last.names, last.pods, strict=True), last.since, strict=True)) if last else {}
        names, free, pods, since = [], [], [], []
        for name in view.loads.keys() - hot.keys():
            node = view.loads[name].node
            if subject.constraints.obstacle(node):
                continue
            requested = view.requested_on(name, now)
            if requested.pods < node.max_pods:
                names.append(name)
                free.append((node.allocatable.cpu - requested.cpu, node.allocatable.memory - requested.memory))
                pods.append(requested.pods)
                since.append(unchanged.get((name, requested.pods), now))
        return _Survey(now, names, np.array(free), pods, since)
