import pytest

from loadgate_cluster.api.client import WEBHOOKS
from loadgate_cluster.api.sizes import config_maps
from loadgate_lab.lab import Lab
from tests.support.services import start_service_proxy


@pytest.fixture(scope="module")
def control_plane():
    with Lab(service_proxy=start_service_proxy()) as lab:
        yield lab


@pytest.fixture
def lab(lab):
    """A release that a failed test leaves behind must not fail the next."""
    yield lab
    lab.cluster.request("DELETE", WEBHOOKS)
    ours = {"labelSelector": "app.kubernetes.io/name=loadgate"}
    for each in lab.cluster.json("GET", "/api/v1/configmaps", params=ours)["items"]:
        lab.cluster.request("DELETE", f"{config_maps(each['metadata']['namespace'])}/{each['metadata']['name']}")
