"""The commands that report on the cluster as it is now."""

import time
from contextlib import nullcontext, suppress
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
    flag,
    with_prometheus,
)
from loadgate_policies.errors import BadInput, Failure

if TYPE_CHECKING:
    from rich.console import RenderableType

    from loadgate_policies.policy.loading import Loaded
    from loadgate_reports.check import ClusterCheck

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
    """Validate a policy, and try it on the cluster. A --policy with queries needs --prometheus-url for that."""
    from loadgate_cli.screens.check import check_json, check_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_policies.policy.loading import load_policy
    from loadgate_reports.context import ReportContext

    def try_on_cluster(loaded: "Loaded") -> "ClusterCheck":
        from loadgate_reports.check import check_on_cluster
        from loadgate_reports.installed_prometheus import prometheus_of

        source = installed or ReportContext(policy, name, kubeconfig, context, namespace, labels)
        prometheus = prometheus_of(source, connection) if "prometheus" in loaded.policy.sources else None
        return check_on_cluster(source.state, loaded.policy.selecting(prometheus_selector), prometheus)

    found, connection = None, connect()
    installed = ReportContext(None, name, kubeconfig, context, namespace, labels) if policy is None else None
    loaded = installed.loaded if installed else load_policy(policy or "")
    if connection or installed:
        found = try_on_cluster(loaded)
    elif "prometheus" not in loaded.policy.sources:
        try:
            found = try_on_cluster(loaded)
        except Failure as error:  # A file can be validated without a cluster.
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
    output: Annotated[
        Literal["table", "json", "csv"], flag("--output", "How to print the report. csv is for workloads.", "-o")
    ] = "table",
) -> None:
    """Show each node's load against its thresholds, or each workload's use against its requests.

    `kubectl top` gives other figures, and neither is wrong:
    - It divides by allocatable, and loadgate by capacity.
    - It shows the last few seconds. loadgate shows the metric's window, and adds pods in flight.
    - Its memory includes the active file cache. The memory from node-exporter does not.
    """
    from rich.live import Live

    from loadgate_cli.screens.nodes import top_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cli.screens.workloads import workloads_csv, workloads_screen
    from loadgate_cluster.installed import holds_release
    from loadgate_reports.context import ReportContext
    from loadgate_reports.top import top_nodes
    from loadgate_reports.top_workloads import top_workloads

    if output == "csv" and (watch or what != "workloads"):
        raise BadInput("-o csv is for `top workloads` without --watch; use -o json here")
    source, terminal = ReportContext(policy, name, kubeconfig, context, namespace, labels), console()
    # The namespace of a release picks that release. Any other namespace narrows the list of workloads.
    within = namespace if what == "workloads" and namespace and not holds_release(source.cluster, namespace) else None

    def look() -> tuple[object, "RenderableType"]:
        if what == "workloads":
            workloads = top_workloads(source, within)
            return workloads, workloads_screen(workloads, limit)
        nodes = top_nodes(source)
        return nodes, top_screen(nodes, limit, terminal.width)

    if output == "csv":
        print(workloads_csv(top_workloads(source, within)), end="")
        return
    if watch:
        source.follow()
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
    file: Annotated[Path, typer.Argument(help="The manifest of a Pod, or of any workload that has a pod template.")],
    policy: PolicyOrInstalled = None,
    name: Release = None,
    replicas: Annotated[int | None, flag("--replicas", "Propose where to put this many.", min=1)] = None,
    contexts: Annotated[
        list[str] | None, flag("--context", "A context. Repeat it to compare clusters.", rich_help_panel="Cluster")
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
    from loadgate_reports.capacity import capacity as report
    from loadgate_reports.context import ReportContext
    from loadgate_reports.manifests import read_manifest

    def connect(context: str | None) -> ReportContext:
        return ReportContext(policy, name, kubeconfig, context, namespace, labels)

    if policy is not None:
        load_policy(policy)  # An invalid policy is then one error, and not one for each cluster.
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
    from loadgate_reports.context import ReportContext
    from loadgate_reports.status.checks import Inspection

    found = Inspection(ReportContext(policy, name, kubeconfig, context, namespace), scheduler_name).run()
    if output == "json":
        print_json(found)
    else:
        console().print(status_screen(found, limit))
    if not found.ok:
        raise typer.Exit(1)


def moves(
    policy: PolicyOrInstalled = None,
    scheduler_name: OurScheduler = None,
    limit: Limit = 15,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = "table",
) -> None:
    """Say which pods relief would move now, and for each other hot node why not."""
    from loadgate_cli.screens.moves import moves_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_reports.context import ReportContext
    from loadgate_reports.moves import moves as report

    found = report(ReportContext(policy, None, kubeconfig, context, namespace), scheduler_name)
    if output == "json":
        print_json(found)
    else:
        console().print(moves_screen(found, limit))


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
    """Say why a pod waits or where it would go, why a node is hot, or how a workload is placed."""
    from loadgate_cli.screens.explain import explain_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cluster.api.client import ApiError
    from loadgate_policies.model.workloads import Workload
    from loadgate_reports.context import ReportContext
    from loadgate_reports.explain_node import NodeExplanation, explain_node
    from loadgate_reports.explain_pod import Explainer, Explanation, explain_from_status
    from loadgate_reports.explain_workload import WorkloadExplanation, explain_workload
    from loadgate_reports.manifests import admit, read_manifest
    from loadgate_reports.targets import fetch_pod, fetch_workload, parse_target

    if (pod is None) == (filename is None):
        raise BadInput("give either a pod's name or -f FILE, or node/NAME or deploy/NAME")
    manifest = read_manifest(filename, namespace) if filename else None
    target = None if pod is None else parse_target(pod)
    source = ReportContext(policy, name, kubeconfig, context, namespace, labels)

    def explainer_if_allowed() -> tuple[Explainer | None, list[str]]:
        try:
            return Explainer(source, scheduler_name), []
        except ApiError as error:
            if error.status != 403:
                raise
            return None, [f"the nodes' load and the policy: {error}"]

    found: Explanation | NodeExplanation | WorkloadExplanation
    if manifest:
        admitted = admit(manifest, source.cluster)
        found = Explainer(source, scheduler_name).explain(admitted.pod, admitted.unchecked)
    elif target and target.kind == "Node":
        found = explain_node(source, target.name)
    elif target and target.kind == "Pod":
        fetched_pod = fetch_pod(source.cluster, source.namespace, target.name)
        explainer, unchecked = explainer_if_allowed()
        found = (
            explainer.explain(fetched_pod, [])
            if explainer
            else explain_from_status(source.cluster, fetched_pod, unchecked)
        )
    elif target:
        fetched = fetch_workload(source.cluster, source.namespace, target)
        explainer, unchecked = explainer_if_allowed()
        found = explain_workload(explainer, Workload(source.namespace, *target), fetched, unchecked)
    if output == "json":
        print_json(found)
    else:
        console().print(explain_screen(found, limit, console().width))
