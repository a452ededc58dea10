"""Starts a control plane and two qemu guests with real kubelets, and runs a command with the E2E_ variables set.

It changes the network, so it has to run in a network namespace of its own: unshare --net python -m e2e.emulated ...
"""

import os
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

from e2e.build import FOLDER, IMAGES, SCHEDULER_REPOSITORY, run
from loadgate_cluster.api.client import NODES
from loadgate_lab.lab import Lab
from loadgate_lab.processes import wait_for
from loadgate_lab.programs import program
from loadgate_policies.errors import Failure

GATEWAY = "10.200.0.1"


class Guest(NamedTuple):
    name: str
    address: str
    pods: str
    cores: int
    images: tuple[str, ...]


# A busy loop would starve loadgate's services of an emulated core, so the load has a node of its own.
GUESTS = (
    Guest("services", "10.200.0.11", "10.201.1.0/24", 2, ("busybox", "scheduler", "new", "old")),
    Guest("load", "10.200.0.12", "10.201.2.0/24", 1, ("busybox",)),
)
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    # Only this network namespace can reach the kubelet.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [GATEWAY],
    "clusterDomain": "cluster.local",
    "runtimeRequestTimeout": "10m",
    "syncFrequency": "20s",
    "localStorageCapacityIsolation": False,
}


def _make_network() -> None:
    if run("ip", "-brief", "link", "show", "up"):
        raise Failure("this is not a new network namespace; run `make e2e`")
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "nodes", "up", "type", "bridge")
    run("ip", "address", "add", f"{GATEWAY}/24", "dev", "nodes")
    for guest in GUESTS:
        run("ip", "tuntap", "add", f"tap-{guest.name}", "mode", "tap")
        run("ip", "link", "set", f"tap-{guest.name}", "up", "master", "nodes")
        run("ip", "route", "add", guest.pods, "via", guest.address)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def _start_guest(lab: Lab, guest: Guest) -> None:
    settings = lab.processes.path("settings.tar")
    with tarfile.open(settings, "w") as archive:
        archive.add(
            lab.kubeconfig_for({"token": lab.token}, server=lab.server.replace("127.0.0.1", GATEWAY)), "kubeconfig"
        )
        archive.add(lab.authority.cert)
        archive.add(lab.write("kubelet.yaml", _KUBELET), "kubelet.yaml")
        archive.add(Path(__file__).with_name("start-node"), "start-node")
    disks = [FOLDER / "node.img", settings, *(FOLDER / f"{image}.tar" for image in guest.images)]
    kernel_arguments = (
        "root=/dev/vda rw init=/start console=ttyS0 quiet mitigations=off net.ifnames=0 apparmor=0 fsck.mode=skip "
        f"node={guest.name} address={guest.address} gateway={GATEWAY} pods={guest.pods}"
    )
    command = [
        *("qemu-system-x86_64", "-nographic", "-accel", "tcg,tb-size=512", "-cpu", "Nehalem"),
        *("-smp", guest.cores, "-m", 1536 * guest.cores, "-device", "virtio-rng-pci"),
        *("-kernel", FOLDER / "vmlinuz", "-initrd", FOLDER / "initrd.img", "-append", kernel_arguments),
        *(
            "-nic",
            f"tap,ifname=tap-{guest.name},script=no,model=virtio-net-pci,mac=52:54:00:00:00:{guest.address[-2:]}",
        ),
        *(word for disk in disks for word in ("-drive", f"file={disk},format=raw,if=virtio,snapshot=on")),
    ]
    lab.processes.start(guest.name, command)


def _start_prometheus(lab: Lab) -> str:
    def targets(port: int) -> list[dict[str, list[str]]]:
        return [{"targets": [f"{guest.address}:{port}" for guest in GUESTS]}]

    cadvisor = {"scheme": "https", "metrics_path": "/metrics/cadvisor", "tls_config": {"insecure_skip_verify": True}}
    jobs: list[dict[str, object]] = [
        {"job_name": "node-exporter", "static_configs": targets(9100)},
        {"job_name": "cadvisor", "static_configs": targets(10250), **cadvisor},
    ]
    return lab.start_prometheus(interval="10s", jobs=jobs, host=GATEWAY).url


def _ready_nodes(lab: Lab) -> int:
    for process in lab.processes.started:
        if process.exit_code() is not None:
            raise Failure(f"{process.name} exited:\n{process.log()[-1500:]}")
    nodes = lab.cluster.json("GET", NODES)["items"]
    return sum((c["type"], c["status"]) == ("Ready", "True") for node in nodes for c in node["status"]["conditions"])


def main(command: list[str]) -> int:
    _make_network()
    with Lab(nodes_reach_it_at=GATEWAY) as lab:
        for guest in GUESTS:
            _start_guest(lab, guest)
        lab.start_scheduler()
        lab.start_controllers(
            controllers="*",
            service_account_private_key_file=lab.accounts_key,
            root_ca_file=lab.authority.cert,
            node_monitor_grace_period="10m",
        )
        dns = f".:53 {{\n  kubernetes cluster.local {{\n    kubeconfig {lab.kubeconfig}\n  }}\n}}\n"
        lab.processes.start("coredns", [program("coredns"), "-conf", lab.write("Corefile", dns)])
        variables = {
            "E2E_KUBECONFIG": str(lab.kubeconfig),
            "E2E_PROMETHEUS_URL": _start_prometheus(lab),
            "E2E_IMAGE": IMAGES["new"],
            "E2E_OLD_IMAGE": IMAGES["old"],
            "E2E_BUSYBOX_IMAGE": IMAGES["busybox"],
            "E2E_SCHEDULER_REPOSITORY": SCHEDULER_REPOSITORY,
            "E2E_SERVICES_NODE": GUESTS[0].name,
            "E2E_LOAD_NODE": GUESTS[1].name,
        }
        print(f"Waiting for the nodes, which takes some minutes. The logs are in {lab.processes.folder}", flush=True)
        wait_for("the nodes", lambda: _ready_nodes(lab) == len(GUESTS), 1800, every=2)
        return subprocess.run(command, env=os.environ | variables, check=False).returncode


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except Failure as error:
        sys.exit(f"error: {error}")
