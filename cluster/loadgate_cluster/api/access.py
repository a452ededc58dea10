"""Finding the cluster and our credentials for it, as kubectl does."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kubernetes.client.configuration import Configuration
from kubernetes.config import incluster_config, kube_config
from kubernetes.config.config_exception import ConfigException

from loadgate_policies.errors import Failure, printable, quoted


@dataclass(frozen=True)
class Access:
    configuration: Configuration
    context: str
    namespace: str


def load_access(kubeconfig: str | None, context: str | None) -> Access:
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    # Path.expanduser fails for an assigned UID with no home.
    if any(Path(os.path.expanduser(path)).is_file() for path in paths.split(os.pathsep)):  # noqa: PTH111
        return _from_kubeconfig(paths, context)
    if kubeconfig or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise Failure(f"no kubeconfig at {printable(paths)}; pass --kubeconfig or set KUBECONFIG")
    configuration = Configuration()
    try:
        incluster_config.load_incluster_config(configuration)
        namespace = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
    except (ConfigException, OSError) as error:
        raise Failure(f"cannot use this pod's ServiceAccount ({error}); is its token mounted?") from None
    return Access(configuration, "in-cluster", namespace)


def _from_kubeconfig(paths: str, context: str | None) -> Access:
    configuration = Configuration()
    try:
        contexts, current = kube_config.list_kube_config_contexts(paths) if context is None else ([], None)
        if current is None:
            contexts = [entry.value for entry in kube_config.KubeConfigMerger(paths).config["contexts"]]
            current = next((entry for entry in contexts if entry["name"] == context), None)
        if current is None:
            known = printable(", ".join(str(entry["name"]) for entry in contexts))
            raise Failure(f"the kubeconfig has no context {quoted(context)}; it has: {known}")
        with _plugin_errors() as errors:
            kube_config.load_kube_config(paths, context, configuration, persist_config=False)
    except Failure:
        raise
    except Exception as error:
        # A parser's message quotes the file, which holds credentials.
        cause = printable(str(error)) if isinstance(error, ConfigException) else "it is not a valid kubeconfig"
        raise Failure(f"cannot use {printable(paths)}: {cause}; check it with `kubectl config view`") from None
    if errors:
        raise Failure(f"the kubeconfig's credential plugin failed: {printable(errors[0])}; log in again")
    return Access(configuration, current["name"], current["context"].get("namespace") or "default")


@contextmanager
def _plugin_errors() -> Iterator[list[str]]:
    """The library logs a failed exec plugin to the root logger and carries on without credentials."""
    errors: list[str] = []
    thread = threading.get_ident()  # `capacity` loads several contexts at once

    def keep(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            errors.append(record.getMessage())
        return record.thread != thread

    logging.root.addFilter(keep)
    try:
        yield errors
    finally:
        logging.root.removeFilter(keep)
