"""The commands that run loadgate, configure the scheduler for it, and remove it."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from loadgate_cli.options import (
    Connect,
    Context,
    Kubeconfig,
    LogFormat,
    LogLevel,
    Namespace,
    Output,
    PolicyName,
    PrometheusSelector,
    Release,
    flag,
    with_prometheus,
)
from loadgate_policies.errors import BadInput, Failure, quoted

if TYPE_CHECKING:
    pass

_LEASE = "loadgate-annotator"
OpsListen = Annotated[str | None, flag("--ops-listen", "HOST:PORT for only /healthz, /readyz and /metrics.")]
SchedulerName = Annotated[str, flag("--scheduler-name", "The scheduler that asks the extender.")]


def _object_name(text: str, name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,240}[a-z0-9])?", text):
        raise BadInput(f"{name}: {quoted(text)} is not a Kubernetes name; use lower-case letters, digits and '-'")
    return text


@with_prometheus
def annotator(
    connect: Connect,
    policy: PolicyName = "default",
    once: Annotated[bool, flag("--once", "Run each query once, write, and exit.")] = False,
    listen: Annotated[
        str | None, flag("--listen", "HOST:PORT for health and metrics. Default: 127.0.0.1:8081.")
    ] = None,
    ops_listen: OpsListen = None,
    leader_elect: Annotated[bool, flag("--leader-elect", "Write only while holding a Lease.")] = False,
    lease_name: Annotated[str, flag("--lease-name", "The Lease, in --namespace.")] = _LEASE,
    patch_rate: Annotated[float, flag("--patch-rate", "Node patches a second, at most.", min=0.1)] = 200,
    prometheus_selector: PrometheusSelector = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
) -> None:
    """Query Prometheus and write each node's load into its annotations."""
    from loadgate_annotator.cleanup import lift_abandoned_taints
    from loadgate_annotator.once import annotate_once
    from loadgate_annotator.service import run_annotator
    from loadgate_annotator.sources.prometheus.source import Prometheus
    from loadgate_cluster.api.client import Cluster
    from loadgate_cluster.runtime.election import Election
    from loadgate_cluster.runtime.logformat import configure_logs
    from loadgate_cluster.runtime.reloading import PolicyFile
    from loadgate_policies.policy.loading import is_named

    def home(cluster: Cluster) -> str:
        return _object_name(namespace or cluster.namespace, "--namespace")

    def election(cluster: Cluster, release: str | None) -> Election | None:
        lease = f"{_LEASE}-{release}" if release and lease_name == _LEASE else lease_name
        return Election(cluster, home(cluster), _object_name(lease, "--lease-name")) if leader_elect else None

    configure_logs(log_format, log_level)
    if once and leader_elect:
        raise BadInput("--once takes no Lease; drop --once or --leader-elect")
    addresses = [(address, name) for address, name in ((listen, "--listen"), (ops_listen, "--ops-listen")) if address]
    try:
        if (connection := connect()) is None:
            raise BadInput("--prometheus-url is required, as in http://prometheus:9090")
        policy_file, cluster = PolicyFile(policy, prometheus_selector), Cluster(kubeconfig, context)
        source = Prometheus(connection)
        if once:
            annotate_once(policy_file.policy, cluster, source, namespace=home(cluster), patch_rate=patch_rate)
            return
        run_annotator(
            policy_file,
            cluster,
            source,
            namespace=home(cluster),
            listen=addresses or [("127.0.0.1:8081", "--listen")],
            election=election(cluster, policy_file.policy.name),
            patch_rate=patch_rate,
        )
    except Failure:
        if not once and not is_named(policy):
            with suppress(Failure):  # the first error is the one to report
                cluster = Cluster(kubeconfig, context)
                lift_abandoned_taints(cluster, election(cluster, None))
        raise
    # Python would otherwise wait for a query that hangs.
    logging.shutdown()
    os._exit(0)


def extender(
    policy: PolicyName = "default",
    listen: Annotated[str, flag("--listen", "HOST:PORT for the scheduler's calls.")] = "127.0.0.1:8888",
    ops_listen: OpsListen = None,
    tls_cert_file: Annotated[Path | None, flag("--tls-cert-file", "Serve --listen over TLS.")] = None,
    tls_key_file: Annotated[Path | None, flag("--tls-key-file", "The certificate's key.")] = None,
    tls_client_ca_file: Annotated[Path | None, flag("--tls-client-ca-file", "Require clients of this CA.")] = None,
    scheduler_name: SchedulerName = "default-scheduler",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
) -> None:
    """Answer kube-scheduler: refuse hot nodes and score the rest."""
    from loadgate_cluster.api.client import Cluster
    from loadgate_cluster.runtime.logformat import configure_logs
    from loadgate_cluster.runtime.reloading import PolicyFile
    from loadgate_cluster.runtime.serving import Tls
    from loadgate_scheduler.extender.service import run_extender

    tls = Tls(tls_cert_file, tls_key_file, tls_client_ca_file) if tls_cert_file and tls_key_file else None
    if not tls and (tls_cert_file or tls_key_file or tls_client_ca_file):
        raise BadInput("TLS needs both --tls-cert-file and --tls-key-file")
    configure_logs(log_format, log_level)
    policy_file, cluster = PolicyFile(policy), Cluster(kubeconfig, context)
    namespace = _object_name(namespace or cluster.namespace, "--namespace")
    run_extender(
        policy_file,
        cluster,
        namespace=namespace,
        listen=listen,
        ops_listen=ops_listen,
        tls=tls,
        scheduler_name=scheduler_name,
    )


def scheduler_config(
    extender_url: Annotated[str, flag("--extender-url", "Where the scheduler reaches the extender.")],
    scheduler_name: SchedulerName = "default-scheduler",
    policy: Annotated[str | None, flag("--policy", "Match the scheduler's plugins to this policy.")] = None,
    scheduler_kubeconfig: Annotated[str | None, flag("--scheduler-kubeconfig", "The scheduler's own.")] = None,
    tls_ca_file: Annotated[str | None, flag("--tls-ca-file", "The extender's CA, on the scheduler's host.")] = None,
    tls_cert_file: Annotated[str | None, flag("--tls-cert-file", "The scheduler's client certificate.")] = None,
    tls_key_file: Annotated[str | None, flag("--tls-key-file", "The client certificate's key.")] = None,
) -> None:
    """Print the KubeSchedulerConfiguration that calls the extender."""
    import yaml

    from loadgate_policies.policy.loading import load_policy
    from loadgate_scheduler.configuration import scheduler_configuration

    files = {"caFile": tls_ca_file, "certFile": tls_cert_file, "keyFile": tls_key_file}
    configuration = scheduler_configuration(
        extender_url,
        scheduler_name=_object_name(scheduler_name, "--scheduler-name"),
        policy=load_policy(policy).policy if policy else None,
        kubeconfig=scheduler_kubeconfig,
        tls_files={key: path for key, path in files.items() if path},
    )
    print(yaml.safe_dump(configuration, sort_keys=False), end="")


def cleanup(
    stop_deployment: Annotated[
        str | None, flag("--stop-deployment", "First scale this annotator Deployment, in --namespace, to zero.")
    ] = None,
    dry_run: Annotated[bool, flag("--dry-run", "Only count what would be removed.")] = False,
    name: Release = None,
    policy: Annotated[str | None, flag("--policy", "Take the name from this policy.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = "table",
) -> None:
    """Remove a release's annotations and taints from every Node, and its table of sizes. Stop its annotator first."""
    from loadgate_annotator import cleanup as work
    from loadgate_cli.screens.parts import print_json
    from loadgate_cluster.api.client import Cluster
    from loadgate_cluster.installed import release_in
    from loadgate_policies.policy.loading import load_policy

    if name is not None and policy is not None:
        raise BadInput("give either --name or --policy")
    if policy is not None:
        name = load_policy(policy).policy.name or ""
    cluster = Cluster(kubeconfig, context)
    namespace = _object_name(namespace or cluster.namespace, "--namespace")
    release = release_in(cluster, namespace) if name is None else name and _object_name(name, "--name")
    if stop_deployment and not dry_run:
        work.stop_deployment(cluster, namespace, _object_name(stop_deployment, "--stop-deployment"))
    done = work.clean_up(cluster, namespace, release or None, dry_run=dry_run)
    if output == "json":
        print_json(done)
    else:
        verb = "Would remove" if dry_run else "Removed"
        print(f"{verb} {done.annotations:,} annotations and {done.taints:,} taints from {done.nodes:,} nodes.")
        if release:
            print(f"Only what belongs to the release named {release} counts.")
        if done.sizes:
            print(f"{verb} the table of learned sizes, in {done.sizes:,} ConfigMaps.")
