"""The extender's cache and verbs in this process, on virtual time, fed as its watches would feed it."""

import json

from loadgate_lab import manifests
from loadgate_scheduler.cache import Cache
from loadgate_scheduler.verbs import Verbs
from tests.support.pure import NOW, policy


class Extender:
    def __init__(self, monkeypatch, nodes, rules=None):
        self.now = NOW
        monkeypatch.setattr("time.time", lambda: self.now)
        self.cache = Cache(rules or policy())
        self.verbs = Verbs(self.cache)
        self.names = [each.name for each in nodes]
        self.list_nodes(nodes)

    def list_nodes(self, nodes):
        for each in nodes:
            self.cache.put_node(each)
        self.cache.keep_nodes({each.uid for each in nodes})

    def list_pods(self, pods):
        for each in pods:
            self.cache._put_pod(each)
        self.cache._keep_pods({each.uid for each in pods})

    def delete_node(self, gone):
        self.cache._drop_node(gone)

    def filter(self, name="probe", names=None, **options):
        return list(self.verbs.filter(self._body(name, names, options))["NodeNames"])

    def prioritize(self, name="probe", names=None, **options):
        return {entry.host: entry.score for entry in self.verbs.prioritize(self._body(name, names, options))}

    def _body(self, name, names, options):
        return json.dumps({"Pod": manifests.pod(name, **options), "NodeNames": names or self.names}).encode()
