"""A program written against a release keeps working: nothing that a release offered may go missing."""

from pathlib import Path

import pytest
import yaml

from tests.support.interface import command_line, running_interface

RELEASED = yaml.safe_load(Path(__file__).with_name("interface.yaml").read_text())


@pytest.fixture(scope="module")
def offered(control_plane):
    return {"commands": command_line(), **running_interface(control_plane)}


@pytest.mark.parametrize("part", ["commands", "routes", "metrics", "json"])
def test_nothing_is_missing(offered, part):
    released = set(RELEASED[part])
    assert released and released - offered[part] == set()
