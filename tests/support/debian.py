"""Programs that conda-forge lacks."""

import fcntl
import os
import shutil
import subprocess

import pytest

from loadgate_lab.lab import Service
from loadgate_lab.processes import free_port, local_session, wait_for
from loadgate_lab.programs import cache_folder


def debian_program(name):
    """From PATH, or else unpacked from Debian's package of that name, which starts no service."""
    if found := shutil.which(name):
        return found
    folder = cache_folder() / name
    binary = folder / "usr/bin" / name
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not binary.exists():
            if not shutil.which("apt-get") and not os.environ.get("CI"):
                pytest.skip(f"put {name} on PATH")
            apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
            subprocess.run([*apt, "update"], check=True)
            subprocess.run([*apt, "download", name], check=True, cwd=folder)
            subprocess.run(["dpkg-deb", "-x", next(folder.glob("*.deb")), folder], check=True)
    return binary


def start_victoria_metrics(lab, samples, *flags):
    """Start VictoriaMetrics, and import these samples in Prometheus's text format."""
    address = f"127.0.0.1:{free_port()}"
    flags = [f"-httpListenAddr={address}", f"-storageDataPath={lab.processes.path('victoria')}", *flags]
    # Threads that import side by side each register a new series, and the copies count against any limit.
    one_thread = {"GOMAXPROCS": "1"}
    process = lab.processes.start("victoria-metrics", [debian_program("victoria-metrics"), *flags], one_thread)
    process.wait_until_serving(f"http://{address}/health")
    local_session().post(f"http://{address}/api/v1/import/prometheus", data=samples).raise_for_status()
    wait_for("a flush", lambda: local_session().get(f"http://{address}/internal/force_flush").ok)
    return Service(process, f"http://{address}")
