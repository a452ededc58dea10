"""The extender's cache and verbs in this process, on virtual time, fed as its watches would feed it."""

import json

from prometheus_client import CollectorRegistry

from loadgate_lab import manifests
from loadgate_scheduler.extender.cache import Cache, Resizing
from loadgate_scheduler.extender.metrics import Metrics
from loadgate_scheduler.extender.verbs import Verbs
from tests.support.pure import NOW, policy


class Extender:
    def __init__(self, nodes, rules=None):
        self.now = NOW
        self.cache = Cache(rules or policy(), lambda: self.now)
        self.verbs = Verbs(self.cache, Metrics(CollectorRegistry()))
        self.shards = []
        self.resizing = Resizing(self.cache, lambda _: self.shards)
        self.names = [each.name for each in nodes]
        self.list_nodes(nodes)

    def list_nodes(self, nodes):
        for each in nodes:
            self.cache.nodes.put(each)
        self.cache.nodes.keep({each.uid for each in nodes})

    def list_pods(self, pods):
        for each in pods:
            self.cache.pods.put(each)
        self.cache.pods.keep({each.uid for each in pods})

    def delete_node(self, gone):
        self.cache.nodes.drop(gone)

    def filter(self, name="probe", names=None, **options):
        return list(self._ask(self.verbs.filter, name, names, options)["NodeNames"])

    def prioritize(self, name="probe", names=None, **options):
        return {entry.host: entry.score for entry in self._ask(self.verbs.prioritize, name, names, options)}

    def preempt(self, name, full, **options):
        """The nodes, of those that are full, on which the pod may evict."""
        body = {"Pod": manifests.pod(name, **options), "NodeNameToMetaVictims": {each: {} for each in full}}
        return list(self.verbs.preempt(json.dumps(body).encode())["NodeNameToMetaVictims"])

    def calls(self, reserved=()):
        """One round of planning: by pod, what would be changed."""
        self.cache.advance()
        recalls = self.cache.recalls
        planned = (recalls.plan(uid, self.now, reserved) for uid in recalls.begin_round(self.now))
        return {call.pod.name: call for call in planned if call}

    def reasons(self, name="probe", names=None, **options):
        return self._ask(self.verbs.filter, name, names, options)["FailedAndUnresolvableNodes"]

    def _ask(self, verb, name, names, options):
        status = {"nominatedNodeName": options.pop("nominated", "")}
        if message := options.pop("refused", ""):
            status["conditions"] = [{"type": "PodScheduled", "status": "False", "message": message}]
        pod = manifests.pod(name, **options) | {"status": status}
        reply = verb(json.dumps({"Pod": pod, "NodeNames": names or self.names}).encode())
        self.verbs.follow_up()
        return reply
