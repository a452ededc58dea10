"""Finding the cluster and our credentials for it, as kubectl does."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kubernetes.client.configuration import Configuration
from kubernetes.config import incluster_config, kube_config
from kubernetes.config.config_exception import ConfigException

from loadgate_policies.errors import Failure, printable, quoted


@dataclass(frozen=True)
class Access:
    configuration: Configuration
    context: str
    namespace: str
    proxy_url: str | None = field(default=None, repr=False)
    impersonation: tuple[tuple[str, str], ...] = ()  # headers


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
        merged = kube_config.KubeConfigMerger(paths).config
        name = context or kube_config.list_kube_config_contexts(paths)[1]["name"]
        contexts = _entries(merged, "context")
        if name not in contexts:
            raise Failure(f"the kubeconfig has no context {quoted(name)}; it has: {printable(', '.join(contexts))}")
        current = contexts[name]
        # The library drops whom to act as, and would go on as someone else.
        impersonation = tuple(_impersonation(_entries(merged, "user").get(current.get("user"), {})))
        proxy_url = _entries(merged, "cluster").get(current.get("cluster"), {}).get("proxy-url")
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
    return Access(configuration, name, current.get("namespace") or "default", proxy_url, impersonation)


def _entries(merged: Any, kind: str) -> dict[str, Any]:
    """The contexts, users or clusters, by name."""
    entries = (getattr(entry, "value", entry) for entry in merged.value.get(f"{kind}s") or ())
    return {entry["name"]: entry.get(kind) or {} for entry in entries}


def _impersonation(user: dict[str, Any]) -> Iterator[tuple[str, str]]:
    wanted = [("User", [user.get("as")]), ("Uid", [user.get("as-uid")]), ("Group", user.get("as-groups") or [])]
    wanted += [(f"Extra-{quote(key, safe='')}", values) for key, values in (user.get("as-user-extra") or {}).items()]
    for header, values in wanted:
        if not isinstance(values, list) or not all(str(value).isprintable() for value in values):
            raise Failure("the kubeconfig's as, as-groups or as-user-extra is not as kubectl takes it; correct it")
        # Headers travel as Latin-1, and the server reads them as UTF-8.
        yield from ((f"Impersonate-{header}", str(v).encode().decode("latin-1")) for v in values if v not in (None, ""))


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
