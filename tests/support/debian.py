"""Programs that conda-forge lacks."""

import fcntl
import os
import shutil
import subprocess

import pytest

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
