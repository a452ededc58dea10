"""Serving the current certificate, and keeping the webhook's CA bundle so that the API server trusts it."""

import base64
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Gauge

from loadgate_cluster import logs
from loadgate_cluster.api.client import WEBHOOKS, ApiError, Cluster
from loadgate_cluster.runtime.tls import ServerTls
from loadgate_policies.errors import Failure
from loadgate_scheduler.router.certificates import Identity, certificates_in

# Of what the bundle held before, this many certificates stay, as another replica may still be serving under one.
_OLDER_KEPT = 2


class Trust:
    def __init__(
        self, cluster: Cluster, source: Callable[[], Identity], webhook: str | None, registry: CollectorRegistry
    ) -> None:
        """With no `webhook`, its bundle is someone else's to keep."""
        self._cluster, self._source, self._webhook = cluster, source, webhook
        self.tls = ServerTls()
        self._serving: Identity | None = None
        self._announced: Identity | None = None
        self._trusted = Gauge(
            "loadgate_router_trusted", "0 while the webhook is missing or lacks our CA.", registry=registry
        )
        self._ends = Gauge(
            "loadgate_router_certificate_end_seconds", "When the certificate ends, as Unix time.", registry=registry
        )

    def step(self) -> None:
        """A new certificate is served one step after its CA was announced, by when the API server has heard."""
        try:
            identity: Identity | None = self._source()
        except Failure as error:
            identity = self._serving
            if getattr(error, "status", None) != 409:
                logs.recurring("cannot get the certificate; keeping any that we have", error=error)
        if identity is None:
            return
        if self._serving is None or self._webhook is None or identity == self._announced:
            self.tls.use(identity.pem)
            self._serving = identity
            self._ends.set(identity.ends())
        try:
            self._announce(identity)
            self._trusted.set(1)
        except ApiError as error:
            if error.status == 409:
                return
            self._trusted.set(0)
            logs.recurring("cannot keep the webhook's CA bundle", webhook=self._webhook, error=error)
        # Also after a failure: the old certificate may be about to end, and someone else may keep the bundle.
        self._announced = identity

    def _announce(self, identity: Identity) -> None:
        if self._webhook is None:
            return
        path, needed = f"{WEBHOOKS}/{self._webhook}", certificates_in(identity.ca)
        configuration, changed = self._cluster.json("GET", path, timeout=5), False
        for webhook in configuration.get("webhooks") or ():
            present = certificates_in(base64.b64decode(webhook["clientConfig"].get("caBundle", "")))
            if not set(needed) <= set(present):
                older = [each for each in present if each not in needed][:_OLDER_KEPT]
                webhook["clientConfig"]["caBundle"] = base64.b64encode(b"".join(needed + older)).decode()
                changed = True
        if changed:
            version = {"resourceVersion": configuration["metadata"]["resourceVersion"]}
            self._cluster.request(
                "PATCH", path, {"metadata": version, "webhooks": configuration["webhooks"]}, timeout=5
            )
            logs.info("CA bundle written", webhook=self._webhook)
