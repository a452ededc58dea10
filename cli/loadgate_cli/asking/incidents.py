"""`status` and `explain`: where someone on call starts."""

from pathlib import Path
from typing import Annotated

import typer

from loadgate_cli.options import Context, Kubeconfig, Labels, Limit, Namespace, Output, PolicyOrInstalled, Release, flag
from loadgate_policies.errors import BadInput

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
    from loadgate_cli.asking.connecting import Site
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cli.screens.reports.status import status_screen
    from loadgate_scheduler.reports.status.checks import Inspection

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
    from loadgate_cli.asking.connecting import Site
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cli.screens.reports.explain import explain_screen
    from loadgate_cluster.subjects.admission import admit
    from loadgate_cluster.subjects.fetching import fetch_pod, fetch_workload, parse_target
    from loadgate_cluster.subjects.manifests import read_manifest
    from loadgate_policies.model.pods import Workload
    from loadgate_scheduler.reports.explaining.node import NodeExplanation, explain_node
    from loadgate_scheduler.reports.explaining.pod import Explainer, Explanation, Schedulers
    from loadgate_scheduler.reports.explaining.workload import WorkloadExplanation, explain_workload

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
