"""Draws `check`: the policy as it was understood, and what its queries found."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType

from loadgate_cli.screens.parts import amount, line, table
from loadgate_policies.model.quantities import format_duration
from loadgate_policies.policy.loading import Loaded
from loadgate_policies.policy.schema import Policy

if TYPE_CHECKING:
    from loadgate_reports.check import ClusterCheck, SizeCheck


def check_json(loaded: Loaded, found: "ClusterCheck | None") -> dict[str, Any]:
    """Return the JSON of `check`. The policy has its defaults filled in and its durations in seconds."""
    policy = loaded.policy.model_dump(mode="json", by_alias=True)
    for name, metric in loaded.policy.metrics.items():
        policy["metrics"][name] |= {
            "maxAge": metric.max_age,
            "weight": metric.weight,
            "query": metric.query and metric.query.strip(),
        }
    return {"ok": found is None or found.ok, "policy": policy, "notes": loaded.notes, "preview": found}


def check_screen(loaded: Loaded, found: "ClusterCheck | None") -> RenderableType:
    policy = loaded.policy
    wait = "no maxWait" if policy.max_wait is None else f"maxWait {format_duration(policy.max_wait)}"
    traits = [f"mode {policy.mode}", f"strategy {policy.scoring.strategy}", wait]
    traits += ["autoscale"] if policy.autoscale else []
    head = [line(f"{loaded.source} is valid: {', '.join(traits)}.", "bold")]
    head += [line(f"note: {note}", "yellow") for note in loaded.notes]
    if found:
        return Group(*head, "", *_cluster_lines(found))
    rows = table("METRIC", "RESOURCE", ">THRESHOLD", ">WEIGHT", ">PERIOD", ">MAX AGE")
    for name, metric in policy.metrics.items():
        threshold = f"{metric.threshold * 100:.6g}%" if metric.is_share and metric.threshold else None
        durations = map(format_duration, (metric.period, metric.max_age))
        rows.add_row(
            name, metric.resource or "-", threshold or amount(metric.threshold, False), f"{metric.weight:g}", *durations
        )
    hint = line("Add --prometheus-url to try its queries on the cluster.", "dim")
    return Group(*head, "", rows, *map(line, _details(policy)), "", *([hint] if "prometheus" in policy.sources else []))


def _details(policy: Policy) -> Iterator[str]:
    for name, metric in policy.metrics.items():
        said = [] if metric.source == "prometheus" else [f"from {metric.source}"]
        said += [f"ceiling {metric.ceiling * 100:g}%"] if metric.ceiling else []
        said += [f"only nodes with {metric.node_selector}"] if metric.node_selector else []
        if said:
            yield f"{name}: {'; '.join(said)}"
    for each in policy.classes:
        conditions = [f"labels {each.pod_selector}"] if each.pod_selector else []
        conditions += [f"in {' or '.join(each.namespaces)}"] if each.namespaces else []
        conditions += [f"asks for {' or '.join(each.requests)}"] if each.requests else []
        gets = [f"{name} {amount(limit, policy.metrics[name].is_share)}" for name, limit in each.thresholds.items()]
        gets += [] if each.max_wait is None else [f"maxWait {format_duration(each.max_wait)}"]
        yield f"class {each.name} ({'; '.join(conditions) or 'every pod'}): {', '.join(gets) or 'as the policy'}"


def _cluster_lines(found: "ClusterCheck") -> list[RenderableType]:
    from loadgate_cli.screens.nodes import pool_table  # It is slow to import, and validating a file needs none of it.

    rows = table("METRIC", ">TIME", ">VALUES", "LABEL", "MATCHED", ">OVER")
    findings: dict[tuple[str, str], list[str]] = {}
    for metric in found.metrics:
        values = f"{amount(metric.minimum, metric.share)} to {amount(metric.maximum, metric.share)}"
        rows.add_row(
            metric.name,
            "-" if metric.seconds is None else f"{metric.seconds:.2f}s",
            values if metric.matched_nodes else "-",
            line(metric.label or "-"),
            line(f"{metric.matched_nodes:,} of {metric.nodes:,} nodes", "" if metric.works else "red"),
            f"{metric.refused_nodes:,}",
        )
        for text in [metric.error] if metric.error else metric.findings:
            findings.setdefault((text, "yellow" if metric.works else "red"), []).append(metric.name)
    verdict = f"{found.refused_nodes:,} of {found.nodes:,} nodes would be refused."
    verdict += f" Another {found.out_of_service_nodes:,} are out of service." if found.out_of_service_nodes else ""
    if not found.nodes:
        verdict = "No nodes found; check -l and --context."
    elif found.refused_nodes == found.nodes:
        verdict += " Every pod would wait: check the thresholds and units."
    elif not found.ok:
        verdict += " A metric that matches no node protects none."
    return [
        rows,
        "",
        *pool_table(found.pools),
        *(line(finding, "yellow") for finding in found.findings),
        *(text for size in found.sizes for text in _size_lines(size)),
        *(line(f"{', '.join(names)}: {text}", style) for (text, style), names in findings.items()),
        *(line(f"class {name}: {count:,} nodes refused") for name, count in found.refused_by_class.items()),
        line(verdict, "bold green" if found.ok else "bold red"),
    ]


def _size_lines(size: "SizeCheck") -> list[RenderableType]:
    head = f"sizes.{size.resource}"
    if size.error:
        return [line(f"{head}: {size.error}", "yellow")]
    counts = f"{head}: {size.sized_pods:,} of {size.pods:,} running pods sized, in {size.workloads:,} workloads"
    return [line(counts), *(line(f"{head}: {finding}", "yellow") for finding in size.findings)]
