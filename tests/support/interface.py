"""Everything that a user's program can depend on, read off the running product as sets of names.

Run this module at a release, to add its names to those that later releases must keep.
"""

import typer.main
import yaml
from prometheus_client.parser import text_string_to_metric_families

from loadgate_cli.main import app
from loadgate_lab import manifests
from loadgate_lab.lab import Lab
from loadgate_lab.presets import quick_policy
from loadgate_lab.processes import local_session, wait_for
from tests.support.live import ROOT, Stack, on, refuse, report

RELEASED = ROOT / "tests/released/interface.yaml"


def command_line(command=None, path="loadgate"):
    """Each command, and each of its arguments and flags with its variable and default."""
    command = command or typer.main.get_command(app)
    names = {path}
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            names.add(f"{path} {parameter.name.upper()}")
            continue
        names |= {f"{path} {flag}" for flag in parameter.opts}
        if parameter.envvar:
            names.add(f"{path} {parameter.opts[0]} ${parameter.envvar}")
        if parameter.default:
            names.add(f"{path} {parameter.opts[0]}={parameter.default}")
    for name, below in getattr(command, "commands", {}).items():
        names |= command_line(below, f"{path} {name}")
    return names


def key_paths(value, path):
    if isinstance(value, dict):
        return {path}.union(*(key_paths(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return {path}.union(*(key_paths(item, f"{path}[]") for item in value))
    return {path}


def _routes(name, service):
    body = {"Pod": manifests.pod("probe"), "NodeNames": ["cool", "hot"], "NodeNameToMetaVictims": {"cool": {}}}
    names = set()
    for path in ("/healthz", "/readyz", "/metrics"):
        if local_session().get(service.url + path).ok:
            names.add(f"{name} GET {path}")
    for path in ("/filter", "/prioritize", "/preempt"):
        if (response := local_session().post(service.url + path, json=body)).ok:
            names |= key_paths(response.json(), f"{name} POST {path} ")
    return names


def _metrics(name, service):
    families = text_string_to_metric_families(local_session().get(f"{service.url}/metrics").text)
    return {
        f"{name} {family.type} {sample.name}{{{','.join(sorted(sample.labels))}}}"
        for family in families
        for sample in family.samples
        if not sample.name.startswith("python_")
    }


def _json_output(lab, stack):
    policy, pod = ("--policy", stack.policy_file), lab.write("pod.yaml", manifests.pod("web"))
    commands = {
        "check": ("check", *policy, "--prometheus-url", stack.prometheus.url),
        "top": ("top", *policy),
        "explain": ("explain", "waits", *policy),
        "capacity": ("capacity", pod, "--replicas=1", *policy),
        "moves": ("moves", *policy),
        "cleanup": ("cleanup", "--dry-run"),
        "policy list": ("policy", "list"),
        "simulate": ("simulate", "--nodes=4", "--hours=1", "--seeds=1", "--request-ratio=1"),
        "bench": ("bench", "--part=relist", "--nodes=20", "--pods=1"),
    }
    return set().union(*(key_paths(report(*words, lab=lab), f"{name} ") for name, words in commands.items()))


def running_interface(lab):
    pools = [{"name": "pool", "nodeSelector": {"pool": "none"}, "thresholds": {"cpu": "90%"}}]
    stack = Stack(lab, quick_policy(max_age="5m", pools=pools, autoscale={}), hot=0.9, cool=0.2)
    refuse(lab, "waits", **on("hot"))
    wait_for("the annotator to see the pod", lambda: stack.annotator.metric("loadgate_pods_waiting"))
    services = {"annotator": stack.annotator, "extender": stack.extender}
    return {
        "commands": command_line(),
        "routes": set().union(*(_routes(*entry) for entry in services.items())),
        "metrics": set().union(*(_metrics(*entry) for entry in services.items())),
        "json": _json_output(lab, stack),
    }


if __name__ == "__main__":
    with Lab() as own_lab:
        offered, released = running_interface(own_lab), yaml.safe_load(RELEASED.read_text())
    merged = {part: sorted({*names, *offered[part]}) for part, names in released.items()}
    RELEASED.write_text(
        "# The names that releases have offered to users' programs.\n"
        + yaml.safe_dump(merged, sort_keys=False, width=200)
    )
