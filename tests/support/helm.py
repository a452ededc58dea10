"""The real Helm, on the chart."""

import subprocess

import yaml

from loadgate_lab.processes import clean_environment
from loadgate_lab.programs import program
from tests.support.live import ROOT

CHART = ROOT / "deploy/helm/loadgate"
REQUIRED = ["--set", "prometheus.url=http://127.0.0.1:9", "--set", "image.repository=example.invalid/loadgate"]


def helm_command(version, *arguments, lab=None):
    return [
        str(part) for part in (program("helm", version), *arguments, *(["--kubeconfig", lab.kubeconfig] if lab else []))
    ]


def helm(version, *arguments, lab=None, code=0):
    result = subprocess.run(
        helm_command(version, *arguments, lab=lab), capture_output=True, text=True, env=clean_environment()
    )
    assert result.returncode == code, result.stdout + result.stderr
    return result


def render(*arguments, version="4"):
    """The chart's objects by (kind, name)."""
    text = helm(version, "template", "loadgate", CHART, "--kube-version=1.34.0", *REQUIRED, *arguments).stdout
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(text) if one}
