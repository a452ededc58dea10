"""The command's entry point.

Commands import what they need when they run, so that `--help` and completion are quick and no service
loads another.
"""

import io
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from loadgate_cli import history, lab, pausing, policies, reports
from loadgate_cli.services import cleanup, connecting, running
from loadgate_policies.errors import Failure, printable

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Before you install": (history.preview, history.requests),
    "Ask": (
        reports.status,
        reports.explain,
        reports.top,
        reports.check,
        reports.capacity,
        history.report,
        reports.moves,
    ),
    "Turn off and on": (pausing.pause, pausing.resume),
    "Run": (
        running.annotator,
        running.extender,
        running.router,
        running.mover,
        connecting.scheduler_config,
        connecting.probe,
        cleanup.cleanup,
    ),
    "Try without a cluster": (lab.demo, lab.simulate, lab.bench),
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(policies.app, name="policy", rich_help_panel="Ask")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"loadgate {version('loadgate')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Load-aware scheduling for the stock kube-scheduler."""


def main() -> None:
    # numpy would start a thread for each of the machine's cores, which only spin on matrices as small as ours.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for users' text on an ASCII terminal
    try:
        app()
    except Failure as error:
        for line in str(error).split("\n"):
            print(f"error: {printable(line, 2000)}", file=sys.stderr)
        sys.exit(error.exit_code)
    except Exception as error:
        if os.environ.get("LOADGATE_TRACEBACK"):
            raise
        cause = printable(f"{type(error).__name__}: {error}")
        sys.exit(f"error: unexpected {cause}; set LOADGATE_TRACEBACK=1 for details, and report it")
