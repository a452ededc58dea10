"""A program written against a release keeps working: nothing that a release offered may go missing unannounced."""

import re

import pytest
import yaml

from tests.support.interface import RELEASED, running_interface
from tests.support.live import ROOT

# The names that were removed on purpose. Those of metrics and JSON fields are as in interface.yaml.
REMOVED = {
    "annotator counter loadgate_taint_changes_total{change}",
    "extender gauge loadgate_nodes_tainted{}",
    "explain .nodes[].tainted",
    "top .nodes[].tainted",
    "status .taintedNodes",
    "event LoadTaintAdded",
    "event LoadTaintRemoved",
    "alert LoadgateTaintsOutliveAnnotator",
}


@pytest.fixture(scope="module")
def offered(control_plane):
    return running_interface(control_plane)


@pytest.mark.parametrize("part", ["commands", "routes", "metrics", "json"])
def test_nothing_is_missing(offered, part):
    released = set(yaml.safe_load(RELEASED.read_text())[part])
    assert released and released - offered[part] == released & REMOVED


@pytest.mark.parametrize("removed", sorted(REMOVED))
def test_the_upgrade_steps_mention_each_removed_name(removed):
    steps = "".join(re.findall(r"### Upgrade steps\n(.*?)\n##", (ROOT / "CHANGELOG.md").read_text(), re.DOTALL))
    name = re.split("[ .]", removed.partition("{")[0])[-1]
    assert f"`{name}`" in steps
