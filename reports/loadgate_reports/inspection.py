"""Finding the cluster, the installation and the policy that a question is about."""

import gc
from functools import cached_property

from loadgate_cluster.api.client import Cluster
from loadgate_cluster.installed import Installed, find_installed
from loadgate_cluster.state import Mirror
from loadgate_policies.errors import Failure
from loadgate_policies.policy.loading import Loaded, load_policy


class Site:
    def __init__(
        self, policy: str | None, name: str | None, kubeconfig: str | None, context: str | None, namespace: str | None
    ) -> None:
        self.given = None if policy is None else load_policy(policy)
        self.cluster = Cluster(kubeconfig, context)
        self.namespace = namespace or self.cluster.namespace
        self._name = (self.given.policy.name or "") if self.given and name is None else name

    @cached_property
    def _found(self) -> Installed:
        return find_installed(self.cluster, self.namespace, self._name)

    @cached_property
    def installed(self) -> Installed | None:
        """With a policy of the user's, there need be none."""
        try:
            return self._found
        except Failure:
            if self.given:
                return None
            raise

    @cached_property
    def loaded(self) -> Loaded:
        return self.given or self._found.load()

    def mirror(self, node_labels: str) -> Mirror:
        # A report builds up to 50,000 pods and keeps them all, so looking for cycles among them frees little.
        gc.set_threshold(1_000_000)
        return Mirror(self.cluster, node_labels, self.namespace)
