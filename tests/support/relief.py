"""A small cluster for relief's rules, on virtual time. Each node has ten cores, so a core is ten points."""

from dataclasses import replace

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.moves import MoveLog
from loadgate_policies.model.pods import Release
from loadgate_policies.relief.outcomes import follow_moves
from loadgate_policies.relief.planner import Planner, Replacement
from loadgate_policies.sizes.table import Learned, key_of_single
from tests.support.pure import GI, NOW, node, pod, policy


class Fleet:
    def __init__(self, rules=None, **loads):
        self.now, self.log, self.pending, self.vet = NOW, MoveLog(), [], Replacement
        self.hot_since = lambda node: NOW - 9999
        self.view, self._table = LoadView(rules or policy(relief={})), {}
        for name, cpu in loads.items():
            self.read(name, cpu)

    def read(self, name, cpu, memory=0.1, **fields):
        self.view.set_node(node(name, cpu, memory, at=self.now, **fields), self.now)

    def deploy(self, name, cores, *nodes, memory=GI, **fields):
        """Add a Deployment with a long-running replica on each of these nodes. Without `cores` it has no size."""
        old = {"created": NOW - 3600, "started": NOW - 3600, "ready": True, "scheduler": "loadgate"} | fields
        pods = [pod(f"{name}-{serial}", 0.1, of=name, node=each, **old) for serial, each in enumerate(nodes)]
        for each in pods:
            self.view.set_pod(each, self.now)
        if cores is not None:
            self._learn(pods[0].role, cores, memory)
        return pods

    def measure(self, one, cores):
        self._learn(key_of_single(one), cores, GI)

    def _learn(self, key, cores, memory):
        self._table = self._table | {key: Learned({"cpu": cores, "memory": memory}, self.now)}
        self.view.set_sizes(self._table, {})

    def planner(self):
        self.view.advance(self.now)
        return Planner(self.view, self.log, "loadgate", self.vet, self.now, self.pending, self.hot_since)

    def plan(self):
        return self.planner().plan(lambda node, metric: None)

    def moves(self):
        return [(move.uid, move.target) for move in self.plan().moves]

    def begin(self, move=None):
        """Start a move, by default the only one that is planned. Return it and a replacement that is not bound yet."""
        (move,) = self.log.start([move] if move else self.plan().moves, self.now)
        old = self.view.pods.get(move.uid)
        if move.starts_first:
            self.view.set_pod(replace(old, siblings="", release=Release("", move.deadline, "", "")), self.now)
        else:
            self.view.drop_pod(old, self.now)
        fresh = {"node": "", "created": self.now, "started": None, "ready": False}
        return move, replace(old, uid=f"new-{old.uid}", name="new", **fresh)

    def start(self, new, on, **fields):
        running = {"node": on, "bound": self.now, "started": self.now, "ready": True}
        self.view.set_pod(replace(new, **running | fields), self.now)
        return self.follow()

    def carry_out(self, on=None, move=None):
        """Take a move as far as its eviction, which takes a minute. Return the move."""
        move, new = self.begin(move)
        self.start(new, on or move.target)
        assert self.follow(60).proven == [move]
        self.view.drop_pod(self.view.pods.get(move.uid), self.now)
        assert self.follow().changed == [move] and move.state == "ready"
        return move

    def follow(self, seconds=0, **loads):
        self.now += seconds
        for name, cpu in loads.items():
            self.read(name, cpu)
        self.view.advance(self.now)
        return follow_moves(self.view, self.log, self.pending, "loadgate", self.now, self.hot_since)
