"""`report`: whether loadgate has helped."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from loadgate_cli.options import (
    Connect,
    Context,
    Kubeconfig,
    Labels,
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
from loadgate_policies.model.durations import parse_duration

if TYPE_CHECKING:
    from loadgate_annotator.history.fetching import Ask
    from loadgate_cli.asking.connecting import Site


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
    from loadgate_annotator.history.fetching import directly
    from loadgate_annotator.history.report import Question, history
    from loadgate_cli.asking.connecting import Site
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cli.screens.reports.history import history_screen
    from loadgate_cluster.api.client import NODES
    from loadgate_cluster.api.decoding.nodes import decode_node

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
    from loadgate_annotator.history.fetching import as_installed
    from loadgate_cluster.installed import deployments_of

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
