"""Starts programs on loopback, waits for them, and makes sure that none is left running."""

import itertools
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import requests

from loadgate_lab import reaper
from loadgate_policies.errors import Failure

_T = TypeVar("_T")
_random = random.Random()
_given_ports: set[int] = set()
# A program binds its port only seconds later. Meanwhile, a UDP socket of that number keeps other labs from taking it.
_reservations: deque[socket.socket] = deque()
_MOST_RESERVATIONS = 200


def free_port() -> int:
    """Return a free port below the ephemeral range, so that no outgoing connection takes it before it is bound."""
    while True:
        port = _random.randrange(12000, 32000)
        if port not in _given_ports and _reserve(port):
            _given_ports.add(port)
            return port


def _reserve(port: int) -> bool:
    reservation = socket.socket(type=socket.SOCK_DGRAM)
    try:
        reservation.bind(("127.0.0.1", port))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
    except OSError:
        reservation.close()
        return False
    _reservations.append(reservation)
    if len(_reservations) > _MOST_RESERVATIONS:
        _reservations.popleft().close()
    return True


def wait_for(what: str, condition: Callable[[], _T | None], timeout: float = 60, *, every: float = 0.1) -> _T:
    """Return the first true result of `condition`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise Failure(f"gave up after {timeout:g}s waiting for {what}")
        time.sleep(every)
    return result


def local_session(ca_file: Path | None = None) -> requests.Session:
    """Return a session that ignores the user's proxy, which loopback traffic must not go through."""
    session = requests.Session()
    session.trust_env = False
    session.verify = str(ca_file) if ca_file else True
    return session


class Process:
    """A child process whose output goes to a log file. It can be stopped and started again."""

    def __init__(self, owner: "Processes", name: str, command: Sequence[object], env: Mapping[str, str]) -> None:
        self._owner, self._command, self._env = owner, [str(part) for part in command], env
        self.name = name
        self.log_file = owner.path(f"{name}.log")
        self.start()

    def start(self) -> None:
        with self.log_file.open("ab") as log:
            # The child gets its own process session, so Ctrl-C reaches only the lab, which stops programs in order.
            self._child = subprocess.Popen(
                self._command, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self.pid = self._child.pid
        self._owner.tell_reaper(f"+{self.pid}")

    def exit_code(self) -> int | None:
        if (code := self._child.poll()) is not None:
            self._owner.tell_reaper(f"-{self.pid}")
        return code

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def stop(self, number: signal.Signals = signal.SIGKILL) -> int | None:
        self.send(number)
        try:
            self._child.wait(15)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()
        return self.exit_code()

    def wait_until_serving(self, url: str, session: requests.Session | None = None, timeout: float = 120) -> None:
        client = session or local_session()

        def serving() -> bool:
            if self.exit_code() is not None:
                raise Failure(f"{self.name} exited with {self.exit_code()}")
            try:
                return client.get(url, timeout=2).ok
            except requests.RequestException:
                return False

        try:
            wait_for(f"{self.name} to serve {url}", serving, timeout)
        except Failure as failure:
            raise Failure(f"{failure}:\n{self.log()[-1500:]}") from None


class Processes:
    """Owns a temporary folder and the processes that work in it."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="loadgate-lab-"))
        self.started: list[Process] = []
        self._serial = itertools.count(1)
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", reaper.__file__, self.folder], stdin=subprocess.PIPE, start_new_session=True
        )

    def path(self, name: str) -> Path:
        return self.folder / f"{next(self._serial)}-{name}"

    def start(self, name: str, command: Sequence[object], env: Mapping[str, str] | None = None) -> Process:
        process = Process(self, name, command, {**clean_environment(), **(env or {})})
        self.started.append(process)
        return process

    def tell_reaper(self, line: str) -> None:
        if self._reaper.stdin and not self._reaper.stdin.closed:
            self._reaper.stdin.write(f"{line}\n".encode())
            self._reaper.stdin.flush()

    def stop_after(self, count: int) -> None:
        """Stop all but the first `count` processes."""
        while len(self.started) > count:
            self.started.pop().stop()

    def close(self) -> None:
        try:
            self.stop_after(0)
        finally:
            self._reaper.communicate()


def clean_environment() -> dict[str, str]:
    """Return the environment without the variables that name the user's cluster, settings or proxy."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("LOADGATE_", "KUBE", "ETCD_", "HELM_")) and not name.upper().endswith("_PROXY")
    } | {"KUBECONFIG": os.devnull}
