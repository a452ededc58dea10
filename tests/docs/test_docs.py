import re
import textwrap

import pytest
import yaml

from loadgate_policies.policy.loading import parse_policy
from tests.support.helm import CHART, render
from tests.support.live import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = [
    pytest.param(textwrap.dedent(block), id=page.name)
    for page in PAGES
    for block in re.findall(r"```yaml\n(.*?) *```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("text", EXAMPLES)
def test_every_example_loads(text, tmp_path):
    keys = yaml.safe_load(text).keys()
    if keys & {"preset", "metrics", "kind", "autoscale", "scoring"}:
        assert parse_policy(text.encode(), "example").policy.metrics
    elif keys & {"prometheus", "extender", "scheduler"}:
        (tmp_path / "values.yaml").write_text(text)
        mode = "scheduler" if "scheduler" in keys else "extender"
        assert render(f"--set=mode={mode}", "-f", tmp_path / "values.yaml")
    else:
        assert keys <= {"spec", "tolerations", "kube-scheduler-arg"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", file.read_text(), re.M)
            ]


def test_the_reference_has_exactly_our_metrics_and_alerts():
    source = "".join(
        path.read_text() for part in ("annotator", "cluster", "scheduler") for path in (ROOT / part).rglob("*.py")
    )
    page = (ROOT / "docs/reference/metrics.md").read_text()
    assert set(re.findall(r'"(loadgate_\w+)"', source)) == set(re.findall(r"`(loadgate_\w+)`", page))
    alerts = (CHART / "files/alerts.yaml").read_text()
    assert re.findall(r"alert: (\w+)", alerts) == re.findall(r"`(Loadgate\w+)`", page)
