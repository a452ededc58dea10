"""The commands that answer an operator's questions. They only read."""

import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    from loadgate_annotator.checking.preview import Preview
    from loadgate_cluster.api.client import Cluster
    from loadgate_policies.policy.loading import Loaded
    from loadgate_policies.policy.schema import Policy

_REFRESH = 2


def _connect(
    policy: str | None, name: str | None, kubeconfig: str | None, context: str | None, namespace: str | None
) -> tuple["Loaded", "Cluster"]:
    from loadgate_cluster.api.client import Cluster
    from loadgate_cluster.installed import find_installed
    from loadgate_policies.policy.loading import load_policy

    given = None if policy is None else load_policy(policy)
    cluster = Cluster(kubeconfig, context)
    return given or find_installed(cluster, namespace, name).loaded, cluster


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

    def try_on_cluster(loaded: "Loaded") -> "Preview":
        from loadgate_annotator.checking.preview import preview_on
        from loadgate_cluster.api.client import Cluster

        return preview_on(
            Cluster(kubeconfig, context), loaded.policy.selecting(prometheus_selector), connection, labels
        )

    found, connection = None, connect()
    loaded = _connect(None, name, kubeconfig, context, namespace)[0] if policy is None else load_policy(policy)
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
    """Show each node's load against its thresholds, hottest first.

    `kubectl top` gives other figures, and neither is wrong. It divides by allocatable, and we by capacity. It
    shows the last few seconds, and we the average over the metric's window, with pods in flight. Its
    memory includes active file cache, which ours from node-exporter does not.
    """
    from rich.live import Live

    from loadgate_cli.screens.nodes import top_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cluster.mirror import Mirror
    from loadgate_scheduler.reports.top import top as report

    loaded, cluster = _connect(policy, name, kubeconfig, context, namespace)
    mirror, terminal = Mirror(cluster, labels, namespace), console()
    if watch:
        mirror.follow(threading.Event())
    in_place = watch and output == "table" and terminal.is_terminal
    live = Live(console=terminal, screen=True, auto_refresh=False, redirect_stdout=False)
    with suppress(KeyboardInterrupt), live if in_place else nullcontext():
        while True:
            found = report(loaded.policy, mirror)
            if output == "json":
                print_json(found, one_line=watch)
            elif in_place:
                live.update(top_screen(found, limit, terminal.width), refresh=True)
            else:
                terminal.print(top_screen(found, limit, terminal.width))
            if not watch:
                return
            time.sleep(_REFRESH)


def explain(
    pod: Annotated[str | None, typer.Argument(help="The name of a pod in the cluster.")] = None,
    filename: Annotated[Path | None, flag("--filename", "A manifest, in place of POD.", "-f")] = None,
    policy: PolicyOrInstalled = None,
    name: Release = None,
    scheduler_name: Annotated[
        str | None, flag("--scheduler-name", "The scheduler that asks loadgate. Default: the chart's.")
    ] = None,
    limit: Limit = 15,
    labels: Labels = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = "table",
) -> None:
    """Say why a pod waits, or where it would go."""
    from loadgate_cli.screens.nodes import explain_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cluster.installed import find_installed
    from loadgate_cluster.manifests import admitted, fetch_pod, read_manifest
    from loadgate_cluster.mirror import Mirror
    from loadgate_scheduler.reports.explain import explain as report

    if (pod is None) == (filename is None):
        raise BadInput("give either a pod's name or -f FILE")
    manifest = read_manifest(filename, namespace) if filename else None
    loaded, cluster = _connect(policy, name, kubeconfig, context, namespace)
    subject = manifest or fetch_pod(cluster, namespace or cluster.namespace, pod or "")
    if not scheduler_name:
        with suppress(Failure):
            scheduler_name = find_installed(cluster, namespace, loaded.policy.name or "").scheduler_name
    ours = [scheduler_name] if scheduler_name else ["loadgate", "default-scheduler"]
    found = report(loaded.policy, Mirror(cluster, labels, namespace), admitted(subject, cluster), ours)
    if output == "json":
        print_json(found)
    else:
        console().print(explain_screen(found, limit, console().width))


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
    from loadgate_cli.screens.capacity import capacity_screen
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cluster.manifests import read_manifest
    from loadgate_cluster.mirror import Mirror
    from loadgate_policies.policy.loading import load_policy
    from loadgate_scheduler.reports.capacity import capacity as report

    def connect(context: str | None) -> tuple["Policy", Mirror]:
        loaded, cluster = _connect(policy, name, kubeconfig, context, namespace)
        return loaded.policy, Mirror(cluster, labels, namespace)

    if policy is not None:
        load_policy(policy)  # a wrong policy is one error, not one for each cluster
    found = report(read_manifest(file, namespace), list(dict.fromkeys(contexts or ())) or [None], connect, replicas)
    if output == "json":
        print_json(found)
    else:
        console().print(capacity_screen(found))
    if found.unplaced or any(cluster.error for cluster in found.clusters):
        raise typer.Exit(1)
