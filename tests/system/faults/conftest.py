import itertools
import threading
from contextlib import suppress

import pytest

from loadgate_cluster.api.client import ApiError
from loadgate_lab import manifests
from tests.support.live import placed


@pytest.fixture
def arrivals(lab):
    """Call it to keep pods arriving until the test ends. Every one of them must be placed."""
    stop, names = threading.Event(), []

    def arrive():
        for serial in itertools.count():
            with suppress(ApiError):  # the API server may be the fault
                lab.create([manifests.pod(f"arrival-{serial}", cpu="1m", memory="1Mi")])
                names.append(f"arrival-{serial}")
            if stop.wait(1):
                return

    thread = threading.Thread(target=arrive, daemon=True)
    yield thread.start
    stop.set()
    thread.join()
    assert len(placed(lab, *names)) == len(names) > 0
