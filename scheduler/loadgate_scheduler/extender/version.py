"""A kube-scheduler that is newer than its API server looks healthy and may place nothing. This makes it show."""

import re

from prometheus_client import CollectorRegistry, Gauge

from loadgate_cluster import logs
from loadgate_cluster.api.client import Cluster

_TOO_NEW = "kube-scheduler is newer than the API server and may place nothing; set scheduler.image.tag to the cluster's"


def minor_version(text: str) -> tuple[int, int] | None:
    match = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", text)
    return (int(match[1]), int(match[2])) if match else None


class VersionCheck:
    def __init__(self, cluster: Cluster, scheduler: str, registry: CollectorRegistry) -> None:
        self._cluster, self._scheduler = cluster, scheduler
        self._too_new = Gauge(
            "loadgate_scheduler_too_new", "1 while kube-scheduler is newer than the API server.", registry=registry
        )

    def step(self) -> None:
        server = self._cluster.json("GET", "/version")["gitVersion"]
        ours, theirs = minor_version(self._scheduler), minor_version(server)
        too_new = bool(ours and theirs and ours > theirs)
        self._too_new.set(too_new)
        if too_new:
            logs.error(_TOO_NEW, scheduler=self._scheduler, apiserver=server)
