"""Tells an ordinary pod from a scheduler by the caller's address. kube-scheduler sends no credential without TLS."""

from collections.abc import Collection

from loadgate_cluster.state import ClusterState
from loadgate_policies.model.pods import Pod


class Callers:
    """Every address may call but those of pods in other namespaces. A control plane's own scheduler is on a host."""

    def __init__(self, state: ClusterState, namespaces: Collection[str]) -> None:
        self._namespaces = namespaces
        self._refused: dict[str, str] = {}  # the uid of the pod that has each address
        state.bound_pods.subscribe(self._note, self._forget)

    def may_call(self, address: str) -> bool:
        return address.removeprefix("::ffff:") not in self._refused

    def _note(self, pod: Pod) -> None:
        if pod.finished:
            self._forget(pod)
        elif pod.addresses and pod.namespace not in self._namespaces:
            self._refused.update(dict.fromkeys(pod.addresses.split(","), pod.uid))
        else:
            for address in pod.addresses.split(","):
                self._refused.pop(address, None)

    def _forget(self, pod: Pod) -> None:
        for address in pod.addresses.split(","):
            if self._refused.get(address) == pod.uid:
                del self._refused[address]
