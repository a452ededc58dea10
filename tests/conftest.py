import signal

import pytest
from hypothesis import settings

from loadgate_lab.lab import Lab

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.selection"]

from tests.support.service_proxy import start_service_proxy  # noqa: E402 (asserts are rewritten only from here on)
from tests.support.sharing import cleaned_up, fail_if_the_api_server_died  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_control_plane():
    """Each pytest process starts etcd and the API server once."""
    with Lab(service_proxy=start_service_proxy()) as lab:
        yield lab


@pytest.fixture(scope="module")
def control_plane(shared_control_plane):
    """The control plane for a module's own fixtures. What they start or create lasts until the module ends."""
    with cleaned_up(shared_control_plane) as lab:
        yield lab


@pytest.fixture
def lab(control_plane):
    """The control plane for one test. What the test starts or creates is removed after it."""
    before = len(control_plane.processes.started)
    with cleaned_up(control_plane):
        yield control_plane
        fail_if_the_api_server_died(control_plane)
        logs = [(process.name, process.log()) for process in control_plane.processes.started[before:]]
    for name, log in logs:
        if name in ("annotator", "extender", "router"):
            print(f"--- {name}\n{log[-4000:]}")
    assert not any("Traceback" in log for _, log in logs)
