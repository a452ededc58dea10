import re
import textwrap

import pytest
import yaml

from loadgate_policies.policy.loading import parse_policy
from tests.support import reference
from tests.support.helm import CHART, render
from tests.support.live import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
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
        assert keys <= {"spec", "tolerations", "kube-scheduler-arg", "components"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readme_leads_to_every_page():
    linked = {ROOT / target for target in re.findall(r"\]\(([^)#:]+)", PAGES[0].read_text())}
    assert set(PAGES[1:]) <= linked


def in_tables(page):
    """Return every word that is set as code in a table of a reference page."""
    rows = [line for line in (ROOT / "docs/reference" / page).read_text().splitlines() if line.startswith("|")]
    return {word for code in re.findall(r"`([^`]+)`", "\n".join(rows)) for word in code.split()}


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_the_generated_reference_is_up_to_date(page):
    assert page.read_text() == reference.with_generated_part(page), "run: python -m tests.support.reference"


def test_the_reference_reaches_nested_keys_and_commands():
    assert {"metrics.NAME.threshold", "classes[].maxWait", "relief.after"} <= in_tables("policy.md")
    assert {"--ops-listen", "--patches", "FILE"} <= in_tables("commands.md")


def test_every_value_of_the_chart_is_in_a_table():
    documented = in_tables("chart.md")

    def missing(value, path):
        if path in documented and not any(other.startswith(f"{path}.") for other in documented):
            return []
        below = value.items() if isinstance(value, dict) and value else None
        return [each for key, item in below for each in missing(item, f"{path}.{key}".lstrip("."))] if below else [path]

    assert missing(yaml.safe_load((CHART / "values.yaml").read_text()), "") == []


def test_the_reference_has_exactly_the_services_metrics_and_alerts():
    source = "".join(
        path.read_text() for part in ("annotator", "cluster", "scheduler") for path in (ROOT / part).rglob("*.py")
    )
    page = (ROOT / "docs/reference/metrics.md").read_text()
    assert set(re.findall(r'"(loadgate_\w+)"', source)) == set(re.findall(r"`(loadgate_\w+)[`{]", page))
    alerts = (CHART / "files/alerts.yaml").read_text()
    names = re.findall(r"alert: (\w+)", alerts)
    assert names == re.findall(r"## (Loadgate\w+)", (ROOT / "docs/how-to/alerts.md").read_text())
    assert [name.lower() for name in names] == re.findall(r"runbook_url: docs/how-to/alerts.md#(\w+)", alerts)
