"""Asking each question of the source that the policy names for it."""

from collections.abc import Callable

from loadgate_annotator.sources.metrics_server.source import MetricsServer
from loadgate_annotator.sources.prometheus.connection import Connection
from loadgate_annotator.sources.prometheus.source import Prometheus
from loadgate_annotator.sources.protocol import Result, Source, T
from loadgate_cluster.api.client import Cluster
from loadgate_policies.errors import Failure
from loadgate_policies.model.quantities import Resource
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections.measurements import METRICS_SERVER, SourceName


class Sources:
    def __init__(self, cluster: Cluster, connection: Connection | None) -> None:
        self.connection = connection
        self._metrics_server = MetricsServer(cluster)

    def ask(self, policy: Policy, metric: str, read: Callable[[Result], T]) -> T:
        return self._named(policy.metrics[metric].source).ask(policy, metric, read)

    def ask_about_pods(self, policy: Policy, resource: Resource, read: Callable[[Result], T]) -> T:
        return self._named(policy.sizes.source if policy.sizes else "prometheus").ask_about_pods(policy, resource, read)

    def _named(self, name: SourceName) -> Source:
        if name == METRICS_SERVER:
            return self._metrics_server
        if self.connection is None:
            raise Failure("the policy has a query, and there is no Prometheus to ask; give --prometheus-url")
        return Prometheus(self.connection)
