"""`check`, `top` and `capacity`."""

import threading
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
from loadgate_policies.errors import Failure

if TYPE_CHECKING:
    from rich.console import RenderableType

    from loadgate_annotator.checking.preview import Preview
    from loadgate_policies.policy.loading import Loaded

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
    from loadgate_cli.asking.connecting import Site
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cli.screens.reports.check import check_json, check_screen
    from loadgate_policies.policy.loading import load_policy

    def try_on_cluster(loaded: "Loaded") -> "Preview":
        from loadgate_annotator.checking.preview import preview_on
        from loadgate_cluster.api.client import Cluster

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

    from loadgate_cli.asking.connecting import Site
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cli.screens.reports.nodes import top_screen
    from loadgate_cli.screens.reports.workloads import workloads_screen
    from loadgate_cluster.installed import is_home
    from loadgate_scheduler.reports.top import top as top_nodes
    from loadgate_scheduler.reports.workloads import top_workloads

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
    from loadgate_cli.asking.connecting import Site
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cli.screens.reports.capacity import capacity_screen
    from loadgate_cluster.subjects.manifests import read_manifest
    from loadgate_policies.policy.loading import load_policy
    from loadgate_scheduler.reports.capacity import Setting
    from loadgate_scheduler.reports.capacity import capacity as report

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
