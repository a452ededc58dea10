import pytest

from loadgate_lab.lab import Lab
from tests.support.services import start_service_proxy


@pytest.fixture(scope="module")
def control_plane():
    with Lab(service_proxy=start_service_proxy()) as lab:
        yield lab
