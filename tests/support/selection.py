"""A pytest plugin with the option `--quick`, which leaves out every test that starts a program."""

import sys

import pytest


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out every test that starts a program")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if "control_plane" in item.fixturenames])
        items[:] = [item for item in items if "control_plane" not in item.fixturenames]
        sys.addaudithook(_skip_test_that_starts_a_program)


def _skip_test_that_starts_a_program(event, _):
    # Catching the start itself means that no test has to be marked, and so none can be marked wrongly.
    if event == "subprocess.Popen":
        pytest.skip("it starts a program")
