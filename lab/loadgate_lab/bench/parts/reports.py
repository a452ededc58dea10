"""The reports on a big cluster, beside `kubectl get pods -A`."""

import subprocess
import time
from collections.abc import Sequence
from statistics import median

from loadgate_lab import manifests
from loadgate_lab.bench import population
from loadgate_lab.bench.rig import Rig
from loadgate_lab.host.processes import clean_environment
from loadgate_lab.host.programs import program
from loadgate_lab.lab import LOADGATE
from loadgate_policies.errors import Failure

_BASELINE = "kubectl get pods -A"


def run(rig: Rig) -> None:
    lab, settings = rig.lab, rig.settings
    rig.grow(settings.nodes, max(1, settings.pods))
    lab.create([manifests.pod("asked", schedulerName=population.NOBODY)])
    policy, file = rig.lasting_policy_file(), lab.write("pod.yaml", manifests.pod("web"))
    questions = {
        "status": ["status"],
        "top": ["top"],
        "top workloads": ["top", "workloads"],
        "explain POD": ["explain", "asked"],
        "explain node": ["explain", f"node/{population.node_name(0)}"],
        "explain deploy": ["explain", "deploy/app-0", "-n", "kube-public"],
        "capacity": ["capacity", str(file)],
    }
    kubectl = [program("kubectl", lab.kubernetes), "get", "pods", "-A", f"--cache-dir={lab.processes.path('kubectl')}"]
    commands = {_BASELINE: kubectl} | {
        name: [*LOADGATE, *words, "--policy", policy] for name, words in questions.items()
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(settings.rounds):
        for name, command in commands.items():
            seconds[name].append(_time([*command, "--kubeconfig", lab.kubeconfig]))
    baseline = seconds.pop(_BASELINE)
    rig.note(_BASELINE, median(baseline), "s")
    for name, taken in seconds.items():
        rig.note(f"{name} / kubectl", median(a / b for a, b in zip(taken, baseline, strict=True)), "×")
    lab.delete_pods()


def _time(command: Sequence[object]) -> float:
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=clean_environment()
    )
    # A finding, such as stale readings, gives 1 and says nothing on stderr.
    if done.returncode and done.stderr:
        raise Failure(f"a report failed: {done.stderr.decode(errors='replace')}")
    return time.perf_counter() - began
