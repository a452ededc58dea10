import signal

import pytest
from hypothesis import settings

from loadgate_cluster.api.sizes import SIZES_SELECTOR, config_maps
from loadgate_lab.lab import Lab

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")
# A shell's background job ignores SIGINT, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module")
def control_plane():
    with Lab() as lab:
        yield lab


@pytest.fixture
def lab(control_plane):
    """The module's control plane. What the test starts or creates is removed after it."""
    before = len(control_plane.processes.started)
    yield control_plane
    for process in control_plane.processes.started[before:]:
        if process.name in ("annotator", "extender", "router"):
            print(f"--- {process.name}\n{process.log()[-4000:]}")
    logs = [process.log() for process in control_plane.processes.started[before:]]
    control_plane.processes.stop_after(before)
    control_plane.stop_kubelet()
    control_plane.exporter.machines, control_plane.exporter.extra = {}, ""
    for namespace in {pod.namespace for pod in control_plane.pods().values()}:
        control_plane.delete_pods(namespace)
    control_plane.cluster.request("DELETE", config_maps("default"), params={"labelSelector": SIZES_SELECTOR})
    for path in ("/api/v1/nodes", "/apis/coordination.k8s.io/v1/namespaces/default/leases"):
        control_plane.cluster.request("DELETE", path, timeout=120)
    assert not any("Traceback" in log for log in logs)
