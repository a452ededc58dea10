"""`check`, `top` and `capacity`."""

import sys
import threading
import time
from contextlib import nullcontext, suppress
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
from loadgate_policies.errors import BadInput, Failure, quoted
from loadgate_policies.model.quantities import parse_duration

if TYPE_CHECKING:
    from rich.console import RenderableType

    from loadgate_policies.policy.loading import Loaded
    from loadgate_reports.check import Preview

_REFRESH = 2


@with_prometheus
def check(
    connect: Connect,
    policy: PolicyOrInstalled = None,
    name: Release = None,
    prometheus_selector: PrometheusSelector = None,
    labels: Labels = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = "table",
) -> None:
    """Validate a policy, and preview it on the cluster. A policy with queries needs --prometheus-url for that."""
    from loadgate_cli.screens.check import check_json, check_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_policies.policy.loading import load_policy
    from loadgate_reports.inspection import Site

    def try_on_cluster(loaded: "Loaded") -> "Preview":
        from loadgate_cluster.api.client import Cluster
        from loadgate_reports.check import preview_on

        return preview_on(
            Cluster(kubeconfig, context), loaded.policy.selecting(prometheus_selector), connection, labels
        )

    found, connection = None, connect()
    loaded = Site(None, name, kubeconfig, context, namespace).loaded if policy is None else load_policy(policy)
    if connection:
        found = try_on_cluster(loaded)
    elif "prometheus" not in loaded.policy.sources:
        try:
            found = try_on_cluster(loaded)
        except Failure as error:  # a file can be checked with no cluster at hand
            loaded.notes.append(f"not tried on a cluster: {error}")
    if output == "json":
        print_json(check_json(loaded, found))
    else:
        console().print(check_screen(loaded, found))
    if found and not found.ok:
        raise typer.Exit(1)


def top(
    what: Annotated[Literal["nodes", "workloads"], typer.Argument(help="What to show.")] = "nodes",
    policy: PolicyOrInstalled = None,
    name: Release = None,
    watch: Annotated[bool, flag("--watch", "Keep the report up to date until Ctrl-C.", "-w")] = False,
    limit: Limit = 15,
    labels: Labels = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = "table",
) -> None:
    """Show each node's load against its thresholds, or each workload's use against its requests.

    `kubectl top` gives other figures, and neither is wrong:
    - It divides by allocatable, and we by capacity.
    - It shows the last seconds, and we the metric's window and pods in flight.
    - Its memory includes active file cache. Ours from node-exporter does not.
    """
    from rich.live import Live

    from loadgate_cli.screens.nodes import top_screen, workloads_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cluster.installed import is_home
    from loadgate_reports.inspection import Site
    from loadgate_reports.top import top as top_nodes
    from loadgate_reports.top import top_workloads

    site = Site(policy, name, kubeconfig, context, namespace)
    rules, mirror, terminal = site.loaded.policy, site.mirror(labels), console()
    # The namespace of a release picks the release. Any other narrows the list.
    within = namespace if what == "workloads" and namespace and not is_home(site.cluster, namespace) else None

    def look() -> tuple[object, "RenderableType"]:
        if what == "workloads":
            workloads = top_workloads(rules, mirror, within)
            return workloads, workloads_screen(workloads, limit)
        nodes = top_nodes(rules, mirror)
        return nodes, top_screen(nodes, limit, terminal.width)

    if watch:
        mirror.follow(threading.Event())
    in_place = watch and output == "table" and terminal.is_terminal
    live = Live(console=terminal, screen=True, auto_refresh=False, redirect_stdout=False)
    with suppress(KeyboardInterrupt), live if in_place else nullcontext():
        while True:
            found, screen = look()
            if output == "json":
                print_json(found, one_line=watch)
            elif in_place:
                live.update(screen, refresh=True)
            else:
                terminal.print(screen)
            if not watch:
                return
            time.sleep(_REFRESH)


def capacity(
    file: Annotated[Path, typer.Argument(help="A Pod, Deployment or StatefulSet.")],
    policy: PolicyOrInstalled = None,
    name: Release = None,
    replicas: Annotated[int | None, flag("--replicas", "Propose where to put this many.", min=1)] = None,
    contexts: Annotated[
        list[str] | None, flag("--context", "Repeat it to compare clusters.", rich_help_panel="Cluster")
    ] = None,
    labels: Labels = "",
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    output: Output = "table",
) -> None:
    """Count how many more replicas fit, by requests and by load."""
    from loadgate_cli.screens.nodes import capacity_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_policies.policy.loading import load_policy
    from loadgate_reports.capacity import Setting
    from loadgate_reports.capacity import capacity as report
    from loadgate_reports.inspection import Site
    from loadgate_reports.manifests import read_manifest

    def connect(context: str | None) -> Setting:
        site = Site(policy, name, kubeconfig, context, namespace)
        return Setting(
            site.loaded.policy, site.mirror(labels), site.installed.scheduler_name if site.installed else None
        )

    if policy is not None:
        load_policy(policy)  # a wrong policy is one error, not one for each cluster
    found = report(read_manifest(file, namespace), list(dict.fromkeys(contexts or ())) or [None], connect, replicas)
    if output == "json":
        print_json(found)
    else:
        console().print(capacity_screen(found))
    if found.unplaced or any(cluster.error for cluster in found.clusters):
        raise typer.Exit(1)


OurScheduler = Annotated[
    str | None, flag("--scheduler-name", "The scheduler that asks loadgate. Default: the chart's.")
]


def status(
    policy: PolicyOrInstalled = None,
    name: Release = None,
    scheduler_name: OurScheduler = None,
    limit: Limit = 15,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = "table",
) -> None:
    """Say whether the installation works, what to do if not, and who depends on it."""
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cli.screens.status import status_screen
    from loadgate_reports.inspection import Site
    from loadgate_reports.status import Inspection

    site = Site(policy, name, kubeconfig, context, namespace)
    found = Inspection(site.cluster, site.installed, site.namespace, scheduler_name).run(site.given)
    if output == "json":
        print_json(found)
    else:
        console().print(status_screen(found, limit))
    if not found.ok:
        raise typer.Exit(1)


def explain(
    pod: Annotated[
        str | None, typer.Argument(help="A pod's name, node/NAME, or a workload such as deploy/NAME.", metavar="TARGET")
    ] = None,
    filename: Annotated[Path | None, flag("--filename", "A manifest, in place of TARGET.", "-f")] = None,
    policy: PolicyOrInstalled = None,
    name: Release = None,
    scheduler_name: OurScheduler = None,
    limit: Limit = 15,
    labels: Labels = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = "table",
) -> None:
    """Say why a pod waits or where it would go, what heats a node, or how a workload fares."""
    from loadgate_cli.screens.explain import explain_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_policies.model.pods import Workload
    from loadgate_reports.explain_node import NodeExplanation, explain_node
    from loadgate_reports.explain_pod import Explainer, Explanation, Schedulers, WorkloadExplanation, explain_workload
    from loadgate_reports.inspection import Site
    from loadgate_reports.manifests import admit, read_manifest
    from loadgate_reports.targets import fetch_pod, fetch_workload, parse_target

    if (pod is None) == (filename is None):
        raise BadInput("give either a pod's name or -f FILE, or node/NAME or deploy/NAME")
    manifest = read_manifest(filename, namespace) if filename else None
    target = None if pod is None else parse_target(pod)
    site = Site(policy, name, kubeconfig, context, namespace)
    rules, schedulers = site.loaded.policy, Schedulers(site.cluster, site.installed, site.namespace, scheduler_name)
    found: Explanation | NodeExplanation | WorkloadExplanation
    if manifest:
        subject, unchecked = admit(manifest, site.cluster)
        found = Explainer(rules, site.mirror(labels), schedulers).explain(subject, unchecked)
    elif target and target.kind == "Node":
        found = explain_node(rules, site.mirror(labels), target.name)
    elif target and target.kind == "Pod":
        subject = fetch_pod(site.cluster, site.namespace, target.name)
        found = Explainer(rules, site.mirror(labels), schedulers, without=subject.pod).explain(subject, [])
    elif target:
        fetched = fetch_workload(site.cluster, site.namespace, target)
        found = explain_workload(rules, site.mirror(labels), Workload(site.namespace, *target), fetched, schedulers)
    if output == "json":
        print_json(found)
    else:
        console().print(explain_screen(found, limit, console().width))


if TYPE_CHECKING:
    from loadgate_reports.history import Ask
    from loadgate_reports.inspection import Site


@with_prometheus
def report(
    connect: Connect,
    since: Annotated[str, flag("--since", "How far back to look, up to 1y.")] = "7d",
    split: Annotated[
        str | None,
        flag("--split", "Compare before and after: 2026-12-20T09:00Z, a date in UTC, or 3d for that long ago."),
    ] = None,
    plot: Annotated[Path | None, flag("--plot", "Draw the distributions to a PNG, SVG or PDF file.")] = None,
    metrics: Annotated[list[str] | None, flag("--metric", "Only this one of the policy's; may be repeated.")] = None,
    policy: PolicyOrInstalled = None,
    name: Release = None,
    prometheus_selector: PrometheusSelector = None,
    labels: Labels = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = "table",
) -> None:
    """Show how load was distributed over the nodes, from Prometheus's history."""
    from loadgate_cli.screens.history import history_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cluster.api.client import NODES
    from loadgate_cluster.api.objects import decode_node
    from loadgate_reports.history import Question, directly, history
    from loadgate_reports.inspection import Site

    connection, seconds = connect(), duration(since, "--since", most="1y")
    check_plot(plot)
    site = Site(policy, name, kubeconfig, context, namespace)
    rules = site.loaded.policy.selecting(prometheus_selector)
    ask = directly(connection) if connection else _installed_prometheus(site)
    nodes = [decode_node(raw) for raw in site.cluster.items(NODES, {"labelSelector": labels})]
    now = site.cluster.now()
    moment = None if split is None else _moment(split, now, seconds)
    question = Question(since=seconds, now=now, split=moment, metrics=metrics or (), only_these_nodes=bool(labels))
    found = history(rules, ask, nodes, question, _show_progress)
    if output == "json":
        print_json(found)
    else:
        console().print(history_screen(found))
    if plot:
        from loadgate_cli.screens.plot import draw

        draw(found, plot)


def _installed_prometheus(site: "Site") -> "Ask":
    from loadgate_cluster.installed import deployments_of
    from loadgate_reports.history import as_installed

    annotator = deployments_of(site.cluster, site.installed).get("annotator") if site.installed else None
    if not (site.installed and annotator and (urls := annotator.values_of("--prometheus-url"))):
        raise BadInput("no installed annotator uses Prometheus, and only that has history; give --prometheus-url")
    headers = dict(line.split(": ", 1) for line in annotator.values_of("--prometheus-header") if ": " in line)
    return as_installed(site.cluster, urls[-1], headers, site.installed.namespace)


def _moment(text: str, now: float, since: float) -> float:
    try:
        given = datetime.fromisoformat(text.strip())
        moment = given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    except ValueError:
        try:
            moment = now - parse_duration(text)
        except ValueError:
            mend = "write it like 2026-12-20T09:00Z, 2026-12-20, or 3d for three days ago"
            raise BadInput(f"--split: {quoted(text)} is not a time; {mend}") from None
    if not now - since < moment < now:
        raise BadInput(f"--split: {quoted(text)} is not within --since; give a past time, or look further back")
    return moment


def _show_progress(metric: str, done: float) -> None:
    in_place = sys.stderr.isatty() and done < 1
    print(f"Reading the history of {metric}: {done:.0%}", end="\r" if in_place else "\n", file=sys.stderr, flush=True)
