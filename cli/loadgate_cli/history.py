"""The commands that read the cluster's history from Prometheus."""

import math
import re
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from loadgate_cli.options import (
    Connect,
    Context,
    Kubeconfig,
    Labels,
    Limit,
    Namespace,
    Output,
    PolicyOrInstalled,
    PrometheusSelector,
    Release,
    check_plot,
    duration,
    flag,
    with_prometheus,
)
from loadgate_policies.errors import BadInput, quoted
from loadgate_policies.model.quantities import parse_duration

if TYPE_CHECKING:
    from loadgate_policies.policy.schema import Policy
    from loadgate_reports.context import ReportContext


@with_prometheus
def report(
    connect: Connect,
    since: Annotated[str, flag("--since", "How far back to look, up to 1y.")] = "7d",
    split: Annotated[
        str | None,
        flag("--split", "Compare before and after: 2026-12-20T09:00Z, a date in UTC, or 3d for that long ago."),
    ] = None,
    plot: Annotated[Path | None, flag("--plot", "Draw the distributions to a PNG, SVG or PDF file.")] = None,
    metrics: Annotated[list[str] | None, flag("--metric", "Show only this metric. May be repeated.")] = None,
    policy: PolicyOrInstalled = None,
    name: Release = None,
    prometheus_selector: PrometheusSelector = None,
    limit: Limit = 15,
    labels: Labels = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = "table",
) -> None:
    """Show how load was distributed over the nodes, and what shadow mode would have changed."""
    from loadgate_cli.screens.history import history_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_policies.model.moves import COUNTED_STATES, MoveLog
    from loadgate_policies.shadow import ShadowLog
    from loadgate_reports.context import ReportContext
    from loadgate_reports.history import HistoryQuery, history
    from loadgate_reports.installed_prometheus import NoPrometheus, prometheus_of
    from loadgate_reports.shadow import shadow_report

    connection, seconds = connect(), duration(since, "--since", most="1y")
    check_plot(plot)
    source = ReportContext(policy, name, kubeconfig, context, namespace, labels)
    rules = source.policy.selecting(prometheus_selector)
    nodes, now = source.state.nodes.listed(), source.cluster.server_time()
    moment = None if split is None else _moment(split, now, seconds)
    query = HistoryQuery(since=seconds, now=now, split=moment, metrics=metrics or (), only_these_nodes=bool(labels))
    shadow = shadow_report(rules, source.published(ShadowLog), now - seconds)
    totals = (source.published(MoveLog) or MoveLog()).totals_since(now - seconds)
    moved = {str(state): totals[state] for state in COUNTED_STATES} if totals or rules.relief else None
    try:
        found = history(rules, prometheus_of(source, connection).query_range, nodes, query, _show_progress)
    except NoPrometheus:
        if not (shadow or moved) or plot:
            raise
        found = query.answer([])  # The records of shadow mode and of relief need no Prometheus.
    found.shadow, found.moves = shadow, moved
    if output == "json":
        print_json(found)
    else:
        console().print(history_screen(found, limit))
    if plot:
        from loadgate_cli.screens.plot import draw

        draw(found, plot)


PolicyToTry = Annotated[
    str | None, flag("--policy", "A policy file or a preset's name. Default: the installed one, or else default.")
]


@with_prometheus
def preview(
    connect: Connect,
    since: Annotated[str, flag("--since", "How far back to look, up to 30d.")] = "24h",
    node_price: Annotated[
        float | None, flag("--node-price", "What the most common node costs, to show savings.", min=0, max=1e12)
    ] = None,
    plot: Annotated[Path | None, flag("--plot", "Draw the heat over time to a PNG, SVG or PDF file.")] = None,
    policy: PolicyToTry = None,
    prometheus_selector: PrometheusSelector = None,
    limit: Limit = 5,
    labels: Labels = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = "table",
) -> None:
    """Replay the cluster's own history, and show what loadgate would have done. It needs nothing installed."""
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cli.screens.preview import preview_screen, progress_bar
    from loadgate_reports.context import ReportContext
    from loadgate_reports.installed_prometheus import prometheus_of
    from loadgate_reports.preview.answers import preview as report

    connection, seconds = connect(), duration(since, "--since", most="30d")
    check_plot(plot)
    if node_price is not None and math.isnan(node_price):
        raise BadInput("--node-price: give a number, such as 140")
    source = ReportContext(policy or "default", None, kubeconfig, context, namespace, labels)
    rules = _policy_to_try(source, policy).selecting(prometheus_selector)
    prometheus = prometheus_of(source, connection)
    with progress_bar() as progress:
        found = report(source.state, prometheus, rules, seconds, node_price, progress)
    if output == "json":
        print_json(found)
    else:
        console().print(preview_screen(found, limit))
    if plot:
        from loadgate_cli.screens.plot import draw_preview

        draw_preview(found, plot)
    if not (found.actual or found.requests):
        raise typer.Exit(1)


@with_prometheus
def requests(
    connect: Connect,
    since: Annotated[str, flag("--since", "How far back to look, up to 30d.")] = "7d",
    patches: Annotated[Path | None, flag("--patches", "Write the patches to this folder, which must be empty.")] = None,
    cpu_percentile: Annotated[
        float, flag("--cpu-percentile", "The percentile of the busiest pod's CPU to go by.", min=50, max=100)
    ] = 95,
    cpu_margin: Annotated[str, flag("--cpu-margin", "What to add to that percentile.")] = "20%",
    memory_margin: Annotated[str, flag("--memory-margin", "What to add to the peak of memory.")] = "15%",
    policy: PolicyToTry = None,
    prometheus_selector: PrometheusSelector = None,
    limit: Limit = 15,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        str | None, flag("--namespace", "Advise only on this namespace. Default: all.", "-n", rich_help_panel="Cluster")
    ] = None,
    output: Annotated[Literal["table", "json", "csv"], flag("--output", "How to print the report.", "-o")] = "table",
) -> None:
    """Say which requests are safe to set, and write them as patches. It only reads, and needs nothing installed."""
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cli.screens.preview import progress_bar
    from loadgate_cli.screens.requests import requests_csv, requests_screen
    from loadgate_policies.requests.values import Settings
    from loadgate_reports.context import ReportContext
    from loadgate_reports.installed_prometheus import prometheus_of
    from loadgate_reports.requests.answers import Question
    from loadgate_reports.requests.patches import check_folder, write_patches
    from loadgate_reports.requests.report import requests_report

    if math.isnan(cpu_percentile):
        raise BadInput("--cpu-percentile: give a number, such as 95")
    settings = Settings(cpu_percentile, _margin(cpu_margin, "--cpu-margin"), _margin(memory_margin, "--memory-margin"))
    connection, question = connect(), Question(duration(since, "--since", most="30d"), namespace, settings)
    if patches:
        check_folder(patches)
    source = ReportContext(policy or "default", None, kubeconfig, context, None)
    rules = _policy_to_try(source, policy).selecting(prometheus_selector)
    with progress_bar() as progress:
        prometheus = prometheus_of(source, connection)
        found = requests_report(source.state, prometheus, rules, question, progress)
    if patches:
        found.patches = write_patches(patches, found.workloads)
    if output == "json":
        print_json(found)
    elif output == "csv":
        print(requests_csv(found), end="")
    else:
        console().print(requests_screen(found, limit))


def _policy_to_try(source: "ReportContext", given: str | None) -> "Policy":
    return (source.installed.load() if source.installed and not given else source.loaded).policy


def _margin(text: str, name: str) -> float:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)? ?%|0", text.strip()):
        raise BadInput(f"{name}: {quoted(text)} is not a percentage; write it like 20%")
    return float(text.strip().removesuffix("%")) / 100


def _moment(text: str, now: float, since: float) -> float:
    try:
        given = datetime.fromisoformat(text.strip())
        moment = given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    except ValueError:
        try:
            moment = now - parse_duration(text)
        except ValueError:
            hint = "write it like 2026-12-20T09:00Z, 2026-12-20, or 3d for three days ago"
            raise BadInput(f"--split: {quoted(text)} is not a time; {hint}") from None
    if not now - since < moment < now:
        raise BadInput(f"--split: {quoted(text)} is not within --since; give a past time, or look further back")
    return moment


def _show_progress(metric: str, done: float) -> None:
    in_place = sys.stderr.isatty() and done < 1
    print(f"Reading the history of {metric}: {done:.0%}", end="\r" if in_place else "\n", file=sys.stderr, flush=True)
