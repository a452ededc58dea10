"""The flags that several commands share. Every flag has a LOADGATE_* variable."""

import functools
import inspect
import re
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from loadgate_policies.errors import BadInput, Failure, quoted
from loadgate_policies.model.quantities import parse_duration

if TYPE_CHECKING:
    from loadgate_annotator.sources.connection import Connection


def flag(name: str, text: str, *short: str, **settings: Any) -> Any:
    variable = "LOADGATE_" + name.removeprefix("--").upper().replace("-", "_")
    return typer.Option(name, *short, help=text, envvar=variable, show_envvar=False, **settings)


def duration(text: str, name: str, *, most: str = "1d") -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise BadInput(f"{name}: {error}") from None
    if not 0 < seconds <= parse_duration(most):
        raise BadInput(f"{name}: must be above 0 and at most {most}")
    return seconds


def object_name(text: str, name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,240}[a-z0-9])?", text):
        raise BadInput(f"{name}: {quoted(text)} is not a Kubernetes name; use lower-case letters, digits and '-'")
    return text


def check_plot(path: Path | None) -> None:
    if path and not (path.suffix.lower() in (".png", ".svg", ".pdf") and path.parent.is_dir()):
        raise BadInput(f"--plot: {path} must be a .png, .svg or .pdf file in a folder that exists")
    if path and find_spec("matplotlib") is None:
        raise Failure(
            "--plot needs matplotlib, from the lab extra; in a checkout of loadgate, run: pip install '.[lab]'"
        )


def preset_names() -> list[str]:
    from loadgate_policies.policy.loading import PRESETS

    return PRESETS


_cluster = functools.partial(flag, rich_help_panel="Cluster")
Kubeconfig = Annotated[str | None, _cluster("--kubeconfig", "The kubeconfig. Default: as for kubectl, or in-cluster.")]
Context = Annotated[str | None, _cluster("--context", "The kubeconfig context to use.")]
Namespace = Annotated[str | None, _cluster("--namespace", "The namespace. Default: the context's.", "-n")]
Labels = Annotated[str, _cluster("--selector", "Only nodes with these labels, as in kubectl.", "-l")]
PolicyName = Annotated[str, flag("--policy", "A policy file or a preset's name.")]
PolicyOrInstalled = Annotated[
    str | None, flag("--policy", "A policy file or a preset's name. Default: the one that the chart installed.")
]
Release = Annotated[str | None, flag("--name", "Choose the release whose policy has this name.")]
OpsListen = Annotated[str | None, flag("--ops-listen", "A HOST:PORT that serves only /healthz, /readyz and /metrics.")]
SchedulerName = Annotated[str, flag("--scheduler-name", "The scheduler that asks the extender.")]
Output = Annotated[Literal["table", "json"], flag("--output", "How to print the report.", "-o")]
Limit = Annotated[int, flag("--limit", "The most rows to show in a table, or 0 for all. JSON always has all.", min=0)]
LogFormat = Annotated[Literal["text", "json"], flag("--log-format", "How to write logs.")]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], flag("--log-level", "The lowest level to log.")]


def _prometheus(name: str, text: str) -> Any:
    return flag(f"--prometheus-{name}", text, rich_help_panel="Prometheus")


def _prometheus_flags(
    *,
    url: Annotated[str | None, _prometheus("url", "Prometheus's URL, with any path prefix.")] = None,
    username: Annotated[str | None, _prometheus("username", "The user for basic auth.")] = None,
    password_file: Annotated[Path | None, _prometheus("password-file", "A file with that user's password.")] = None,
    token_file: Annotated[Path | None, _prometheus("token-file", "A file with a bearer token.")] = None,
    ca_file: Annotated[Path | None, _prometheus("ca-file", "A private CA to verify the server with.")] = None,
    cert_file: Annotated[Path | None, _prometheus("cert-file", "A client certificate.")] = None,
    key_file: Annotated[Path | None, _prometheus("key-file", "The client certificate's key.")] = None,
    insecure: Annotated[bool, _prometheus("insecure-skip-verify", "Do not verify the server.")] = False,
    header: Annotated[
        list[str] | None,
        flag("--prometheus-header", "A header, as 'Name: value'. May be repeated.", rich_help_panel="Prometheus"),
    ] = None,
    headers_file: Annotated[Path | None, _prometheus("headers-file", "A file with one secret header per line.")] = None,
    timeout: Annotated[str, _prometheus("timeout", "The limit for one query. A shorter period lowers it.")] = "30s",
) -> "Connection | None":
    if url is None:
        return None
    from loadgate_annotator.sources.connection import Connection

    connection = Connection(
        given_url=url,
        username=username,
        password_file=password_file,
        token_file=token_file,
        ca_file=ca_file,
        cert_file=cert_file,
        key_file=key_file,
        insecure=insecure,
        header_lines=tuple(header or ()),
        headers_file=headers_file,
        timeout=duration(timeout, "--prometheus-timeout"),
    )
    connection.check()
    return connection


def _matchers(text: str | None) -> str | None:
    from loadgate_policies.policy.fields import parse_selector

    try:
        return text and parse_selector(text)
    except ValueError as error:
        raise BadInput(f"--prometheus-selector: {error}") from None


PrometheusSelector = Annotated[
    str | None,
    flag("--prometheus-selector", "Overrides the policy's selector.", rich_help_panel="Prometheus", callback=_matchers),
]


# A function that checks the Prometheus flags and returns their Connection, or None if there is no URL.
Connect = Callable[[], "Connection | None"]


def with_prometheus(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the Prometheus flags in place of its first parameter, which gets a `Connect`."""
    shared = inspect.signature(_prometheus_flags).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    def wrapper(**values: Any) -> None:
        command(functools.partial(_prometheus_flags, **{name: values.pop(name) for name in shared}), **values)

    functools.update_wrapper(wrapper, command, assigned=("__name__", "__doc__"))
    parameters = [*own, *shared.values()]
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    del wrapper.__dict__["__wrapped__"]
    return wrapper
