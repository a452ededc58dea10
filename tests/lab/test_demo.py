import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

from loadgate_lab.lab import LOADGATE
from loadgate_lab.processes import Processes, wait_for
from loadgate_lab.programs import cache_folder
from tests.support.live import loadgate


@pytest.fixture
def start():
    processes = Processes()
    yield lambda *command: processes.start("lab", command, {"LOADGATE_CACHE_DIR": str(cache_folder()), "COLUMNS": "80"})
    processes.close()


def assert_nothing_is_left(process, number, folder):
    children = psutil.Process(process.pid).children(recursive=True)
    listening = [c for child in children for c in child.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening and {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    process.stop(number)

    def gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for("every process to end", lambda: all(map(gone, children)))
    assert not folder.exists() and "Traceback" not in process.log()


def test_the_demo_shows_the_difference_and_ctrl_c_leaves_nothing(start):
    process = start(*LOADGATE, "demo", "--keep")
    wait_for("the demo", lambda: "Pods opt in" in process.log() or process.exit_code() is not None, 400)
    screen = process.log()
    stock, ours = map(int, re.search(r"(\d+) points stock, (\d+) with loadgate", screen).groups())
    assert ours < stock / 2
    assert "Evicted loadgate/web-" in screen and int(re.search(r"It is at (\d+)% now", screen)[1]) <= 65
    assert "learned that a replica uses 1.5 CPU" in screen
    assert all(text in screen for text in ("loadgate.io/cpu:", "loadgate: cpu is over its threshold", "Synthetic:"))
    kubeconfig, policy = (re.search(rf"{name}=(\S+)", screen)[1] for name in ("KUBECONFIG", "LOADGATE_POLICY"))
    assert "waits for load" in loadgate("explain", "picky", "--kubeconfig", kubeconfig, "--policy", policy).stdout
    assert_nothing_is_left(process, signal.SIGINT, Path(kubeconfig).parent)


def test_even_sigkill_leaves_nothing(start):
    code = "import signal, loadgate_lab.lab as l; print(l.Lab().__enter__().kubeconfig, flush=True); signal.pause()"
    process = start(sys.executable, "-c", code)
    kubeconfig = wait_for("the lab", lambda: re.search(r"\S+-kubeconfig", process.log()), 400)[0]
    assert_nothing_is_left(process, signal.SIGKILL, Path(kubeconfig).parent)
