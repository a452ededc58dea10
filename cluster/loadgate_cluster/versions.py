"""A kube-scheduler that is newer than its API server looks healthy and may place nothing. This makes it show."""

import re

from prometheus_client import CollectorRegistry, Gauge

from loadgate_cluster import logs
from loadgate_cluster.api.client import Cluster

_TOO_NEW = "kube-scheduler is newer than the API server and may place nothing; set scheduler.image.tag to the cluster's"


def is_newer(version: str, other: str) -> bool:
    """Of two versions of Kubernetes, such as v1.34.3-eks-1, by the minor. False if one is no version."""
    ours, theirs = (re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", text) for text in (version, other))
    return bool(ours and theirs and (int(ours[1]), int(ours[2])) > (int(theirs[1]), int(theirs[2])))


class VersionCheck:
    def __init__(self, cluster: Cluster, scheduler: str, registry: CollectorRegistry) -> None:
        self._cluster, self._scheduler = cluster, scheduler
        self._too_new = Gauge(
            "loadgate_scheduler_too_new", "1 while kube-scheduler is newer than the API server.", registry=registry
        )

    def step(self) -> None:
        server = self._cluster.json("GET", "/version")["gitVersion"]
        too_new = is_newer(self._scheduler, server)
        self._too_new.set(too_new)
        if too_new:
            logs.error(_TOO_NEW, scheduler=self._scheduler, apiserver=server)
