"""The release workflow, as far as it can be tried without running it."""

import os
import subprocess

from loadgate_lab.processes import clean_environment
from loadgate_lab.programs import program
from tests.support.helm import helm
from tests.support.live import ROOT


def test_the_workflows_lint():
    result = subprocess.run(
        [program("actionlint"), *ROOT.glob(".github/workflows/*.yaml")], cwd=ROOT, capture_output=True
    )
    assert result.returncode == 0, result.stdout.decode()


def test_the_published_chart_has_the_image_as_its_default(tmp_path):
    env = clean_environment() | {"PATH": f"{program('helm', '4').parent}:{os.environ['PATH']}"}
    subprocess.run([ROOT / "deploy/package-chart", "example.invalid/sre/loadgate", tmp_path], env=env, check=True)
    text = helm("4", "template", "x", *tmp_path.glob("*.tgz"), "--set=prometheus.url=http://p").stdout
    assert text.count('image: "example.invalid/sre/loadgate:') == 5
