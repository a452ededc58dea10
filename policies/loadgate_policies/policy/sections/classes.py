"""Classes of pod, which have thresholds and a maxWait of their own."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Self

from pydantic import Field, model_validator

from loadgate_policies.errors import quoted
from loadgate_policies.model.pods import Pod
from loadgate_policies.policy.fields import MAX_ENTRIES, Amount, Duration, Labels, Mistake, Section

MAX_CLASSES = 32
_MAX_REQUESTS = 16
_NAMESPACE = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?")
_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-\w+|[a-z0-9.-]+/[\w.-]+", re.ASCII)


class PodClass(Section):
    name: str
    pod_selector: Labels = Field(default={})
    """Labels that the pod must all have."""
    namespaces: list[str] | None = Field(default=None, max_length=MAX_ENTRIES)
    """The pod is in one of these."""
    requests: list[str] | None = Field(default=None, max_length=_MAX_REQUESTS)
    """The pod asks for one of these resources, such as nvidia.com/gpu."""
    thresholds: dict[str, Amount] = Field(default={})
    """Metric name → the threshold for these pods, over the metric's and the pool's."""
    max_wait: Duration | None = None
    """In place of the policy's."""

    def matches(self, pod: Pod) -> bool:
        return (
            self.pod_selector.items() <= pod.traits.labels.items()
            and (self.namespaces is None or pod.namespace in self.namespaces)
            and (self.requests is None or not pod.traits.resources.isdisjoint(self.requests))
        )

    def is_hidden_by(self, earlier: Sequence["PodClass"]) -> bool:
        """Whether every pod that it matches matches one of those."""
        wider = [other for other in earlier if other.pod_selector.items() <= self.pod_selector.items()]
        reach = [(set(other.namespaces or ()), set(other.requests or ())) for other in wider]
        return all(
            any((not spaces or namespace in spaces) and (not asked or request in asked) for spaces, asked in reach)
            for namespace, request in product(self.namespaces or [""], self.requests or [""])
        )

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        for key, entries, pattern, mend in (
            ("namespaces", self.namespaces, _NAMESPACE, "write a whole name, in lower case"),
            ("requests", self.requests, _RESOURCE, "write it as a pod's resources do, such as nvidia.com/gpu"),
        ):
            if entries == []:
                raise Mistake("is empty, so the class can never match; add an entry or remove the key", key)
            for index, entry in enumerate(entries or ()):
                if not pattern.fullmatch(entry):
                    raise Mistake(f"{quoted(entry)} can never match; {mend}", key, index)
        return self
