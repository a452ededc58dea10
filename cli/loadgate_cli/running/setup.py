"""Configuring a scheduler for loadgate, and taking loadgate out again."""

import sys
from typing import Annotated

from loadgate_cli.options import Context, Kubeconfig, Namespace, Output, Release, SchedulerName, flag, object_name
from loadgate_policies.errors import BadInput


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
    from loadgate_scheduler.configuration import KEEP_BACKOFF_FLAG, scheduler_configuration

    files = {"caFile": tls_ca_file, "certFile": tls_cert_file, "keyFile": tls_key_file}
    configuration = scheduler_configuration(
        extender_url,
        scheduler_name=object_name(scheduler_name, "--scheduler-name"),
        policy=load_policy(policy).policy if policy else None,
        kubeconfig=scheduler_kubeconfig,
        tls_files={key: path for key, path in files.items() if path},
    )
    print(f"# From Kubernetes 1.33, also start kube-scheduler with {KEEP_BACKOFF_FLAG}")
    print(yaml.safe_dump(configuration, sort_keys=False), end="")


def cleanup(
    stop_deployment: Annotated[
        str | None, flag("--stop-deployment", "First scale this annotator Deployment, in --namespace, to zero.")
    ] = None,
    delete_webhook: Annotated[
        str | None, flag("--delete-webhook", "Before all else, delete this MutatingWebhookConfiguration.")
    ] = None,
    scheduler_name: Annotated[
        str | None, flag("--scheduler-name", "Name, and leave an Event on, what still depends on this scheduler.")
    ] = None,
    hook_job: Annotated[
        str | None, flag("--hook-job", "Do nothing if this Job, in --namespace, was applied as a plain object.")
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
    from loadgate_annotator.removal import uninstall
    from loadgate_annotator.removal.cleanup import clean_up
    from loadgate_cli.screens.cleanup import cleanup_json, cleanup_lines
    from loadgate_cli.screens.parts import print_json
    from loadgate_cluster.api.client import Cluster
    from loadgate_cluster.installed import release_in
    from loadgate_policies.policy.loading import load_policy

    if name is not None and policy is not None:
        raise BadInput("give either --name or --policy")
    if policy is not None:
        name = load_policy(policy).policy.name or ""
    cluster = Cluster(kubeconfig, context)
    namespace = object_name(namespace or cluster.namespace, "--namespace")
    release = release_in(cluster, namespace) if name is None else name and object_name(name, "--name")
    deployment = stop_deployment and object_name(stop_deployment, "--stop-deployment")
    scheduler = scheduler_name and object_name(scheduler_name, "--scheduler-name")
    if hook_job and not uninstall.is_real_hook(cluster, namespace, object_name(hook_job, "--hook-job"), deployment):
        print("This Job was applied as a plain object and is no uninstall, so nothing is removed.", file=sys.stderr)
        return
    if delete_webhook and not dry_run:
        uninstall.delete_webhook(cluster, object_name(delete_webhook, "--delete-webhook"))
    if deployment and not dry_run:
        uninstall.stop_deployment(cluster, namespace, deployment)
    done = clean_up(cluster, namespace, release or None, dry_run=dry_run)
    dependants = uninstall.dependants(cluster, scheduler) if scheduler else None
    if scheduler and dependants and not dry_run:
        uninstall.warn_dependants(cluster, scheduler, dependants)
    if output == "json":
        print_json(cleanup_json(done, dependants))
    else:
        print(*cleanup_lines(done, dependants or [], release, dry_run=dry_run), sep="\n")
