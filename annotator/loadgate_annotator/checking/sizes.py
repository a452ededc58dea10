"""The part of `loadgate check` that tries the queries of pods' own use."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

import msgspec

from loadgate_annotator.sources.measuring import use_by_pod
from loadgate_annotator.sources.protocol import Result, Source
from loadgate_policies.errors import Failure
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resource
from loadgate_policies.policy.schema import Policy

_WHY_NONE = {"prometheus": "is the kubelet's cAdvisor scraped?", "metrics-server": "does `kubectl top pods -A` work?"}


class SizeCheck(msgspec.Struct, rename="camel", kw_only=True):
    resource: Resource
    error: str | None = None
    seconds: float | None = None
    series: int = 0
    pods: int = 0  # that are running
    sized_pods: int = 0  # of those, the ones that have a series
    workloads: int = 0  # that these belong to
    findings: list[str] = msgspec.field(default_factory=list)


def check_sizes(
    policy: Policy, source: Source, nodes: Sequence[Node], list_pods: Callable[[], Iterable[Pod]]
) -> list[SizeCheck]:
    """Nothing found here fails the check, since loadgate works without learned sizes."""
    if policy.sizes is None:
        return []
    checks = [SizeCheck(resource=resource) for resource in policy.sizes.resources]
    by_name = {node.name: node for node in nodes}
    running = cache(lambda: [pod for pod in list_pods() if pod.running and pod.node in by_name])
    for check in checks:
        try:
            _check(check, source.ask_about_pods(policy, check.resource, lambda result: result), running(), by_name)
            if not check.series:
                question = _WHY_NONE[policy.sizes.source]
                check.findings.append(f"no series, so sizes will be inferred from readings; {question}")
        except Failure as error:
            check.error = str(error)
    return checks


def _check(check: SizeCheck, result: Result, pods: list[Pod], nodes: Mapping[str, Node]) -> None:
    use = use_by_pod(result)
    sized = [pod for pod in pods if (pod.namespace, pod.name) in use]
    check.seconds, check.series = round(result.seconds, 3), len(result.series)
    check.pods, check.sized_pods, check.workloads = len(pods), len(sized), len({pod.workload for pod in sized})
    check.findings += [f"Prometheus warns: {warning}" for warning in result.warnings]
    if result.series and not use:
        check.findings.append("no series has a value and the labels namespace and pod; keep both in the query")
    elif use and pods and not sized:
        check.findings.append("no series names a running pod; is the selector another cluster's?")
    if any(use[pod.namespace, pod.name] > nodes[pod.node].capacity.of(check.resource) for pod in sized):
        unit = "cores" if check.resource == "cpu" else "bytes"
        check.findings.append(f"some pods use more than their node has; the query must give {unit}")
