"""Fetches the real programs from conda-forge into the user's cache folder, once."""

import asyncio
import fcntl
import os
import re
import shutil
import sys
from pathlib import Path

from loadgate_policies.errors import BadInput, Failure, printable, quoted

DEFAULT_KUBERNETES = "1.34"

_KUBERNETES_PACKAGES = {
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kube-scheduler": "kubernetes-server",
    "kubectl": "kubernetes-client",
}


def cache_folder() -> Path:
    if folder := os.environ.get("LOADGATE_CACHE_DIR"):
        return Path(folder).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loadgate"


def kubernetes_version() -> str:
    return os.environ.get("LOADGATE_KUBERNETES_VERSION") or DEFAULT_KUBERNETES


def program(name: str, version: str | None = None) -> Path:
    """Return the path of a program of the Kubernetes control plane, or of a package that has the program's name."""
    if name in _KUBERNETES_PACKAGES:
        package, version = _KUBERNETES_PACKAGES[name], version or kubernetes_version()
    else:
        package = "kubernetes-helm" if name == "helm" else name
    if version and not re.fullmatch(r"[0-9]+(\.[0-9]+){0,2}", version):
        raise BadInput(f"{quoted(version)} is not a version of {package}; write it like {DEFAULT_KUBERNETES}")
    prefix = cache_folder() / (f"{package}-{version}" if version else package)
    if not (prefix / ".complete").exists():
        try:
            _fetch(f"{package} {version}.*" if version else package, prefix)
        except Exception as error:
            raise Failure(
                f"cannot fetch {package} {version or ''} from conda-forge into {prefix.parent}: "
                f"{printable(str(error), 300)}; check the network and the version"
            ) from None
    return prefix / "bin" / name


def _fetch(spec: str, prefix: Path) -> None:
    import rattler

    async def install() -> None:
        gateway = rattler.Gateway(cache_dir=prefix.parent / "index")
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=virtual)
        await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=True)

    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            print(f"Fetching {spec} from conda-forge, once, into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(install())
            (prefix / ".complete").touch()
