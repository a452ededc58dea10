"""The commands that need the lab extra."""

import shlex
import signal
import sys
from importlib.util import find_spec
from typing import Annotated

from loadgate_cli.options import flag
from loadgate_policies.errors import Failure

Kubernetes = Annotated[str | None, flag("--kubernetes-version", "The lab's Kubernetes, such as 1.30. Default: 1.34.")]


def _require(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise Failure(
            f"this command needs the lab extra ({', '.join(missing)} is missing); "
            "in a checkout of loadgate, run: pip install '.[lab]'"
        )
    # So that the lab is torn down on these as it is on Ctrl-C.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def _say(step: str) -> None:
    print(f"{step}...", file=sys.stderr, flush=True)


def demo(
    keep: Annotated[bool, flag("--keep", "Stay up until Ctrl-C, to use kubectl and edit the policy.")] = False,
    kubernetes_version: Kubernetes = None,
) -> None:
    """Place the same pods with and without loadgate, on a real local control plane."""
    _require("rattler", "cryptography")
    from loadgate_cli.screens.demo import demo_screen
    from loadgate_cli.screens.parts import console
    from loadgate_lab.demo import run_demo
    from loadgate_lab.lab import Lab
    from loadgate_lab.programs import program

    _say("Starting etcd and kube-apiserver on loopback")
    with Lab(kubernetes_version) as lab:
        result = run_demo(lab, _say)
        console().print(demo_screen(result))
        if keep:
            folders = f"{program('kubectl', kubernetes_version).parent}:{sys.prefix}/bin"
            print(
                "\nThe lab stays up until Ctrl-C. In another terminal:\n"
                f"  export KUBECONFIG={shlex.quote(str(lab.kubeconfig))}\n"
                f"  export LOADGATE_POLICY={shlex.quote(str(result.policy_file))}\n"
                f"  export PATH={shlex.quote(folders)}:$PATH\n"
                "  kubectl get pods -o wide\n"
                "  loadgate top\n"
                "  loadgate explain picky\n"
                f"  loadgate check --prometheus-url {result.prometheus_url}\n"
                "Edit $LOADGATE_POLICY and both services follow. Pods opt in with schedulerName: loadgate.",
                flush=True,
            )
            signal.pause()


def simulate() -> None:
    pass


def bench() -> None:
    pass
