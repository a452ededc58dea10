"""A program written against a release keeps working: nothing that a release offered may go missing."""

import pytest
import yaml

from tests.support.interface import RELEASED, running_interface


@pytest.fixture(scope="module")
def offered(control_plane):
    return running_interface(control_plane)


@pytest.mark.parametrize("part", ["commands", "routes", "metrics", "json"])
def test_nothing_is_missing(offered, part):
    released = set(yaml.safe_load(RELEASED.read_text())[part])
    assert released and released - offered[part] == set()
