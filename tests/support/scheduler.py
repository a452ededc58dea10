"""Plays kube-scheduler and the watches against the scheduling cycle, on virtual time and with no network."""

from loadgate_cluster.api.pods import pod_from_manifest
from loadgate_lab import manifests
from loadgate_policies.cycle import Cycle
from loadgate_policies.load.view import LoadView
from tests.support.pure import NOW, policy


class Scheduler:
    """A pod is given by its name and the options of `manifests.pod`. `nominated` and `refused` set its status."""

    def __init__(self, nodes, rules=None):
        self.now = NOW
        self.view = LoadView.of(rules or policy(), nodes, (), NOW)
        self.cycle = Cycle(self.view)
        self.names = [each.name for each in nodes]

    def set_policy(self, rules):
        self.view.set_policy(rules, self.now)

    def set_node(self, node):
        self.view.set_node(node, self.now)

    def set_pods(self, *pods):
        for each in pods:
            self.view.set_pod(each, self.now)

    def drop_pod(self, pod):
        self.view.drop_pod(pod, self.now)

    def filter(self, name="probe", names=None, **options):
        return list(self._ask("filter", name, names or self.names, options).offered)

    def place(self, name="probe", names=None, **options):
        """Return the node that loadgate puts first, or None if it refuses them all."""
        offered = self.filter(name, names, **options)
        if len(offered) <= 1:
            return next(iter(offered), None)
        self.prioritize(name, offered, **options)
        (best,) = (pod.node for pod in self.view.pods.staying() if pod.name == name)
        return best

    def reasons(self, name="probe", names=None, **options):
        return self._ask("filter", name, names or self.names, options).reasons

    def prioritize(self, name="probe", names=None, **options):
        return dict(self._ask("prioritize", name, names or self.names, options))

    def preempt(self, name, full, victims=(), **options):
        """Return those of the `full` nodes on which the pod may evict."""
        return list(self._ask("preempt", name, dict.fromkeys(full, victims), options))

    def recalls(self, preempting_on=()):
        """Plan one round of recalls, and return them by the pod's name."""
        self.cycle.advance(self.now)
        planner = self.cycle.recalls
        planned = (planner.plan(uid, self.now, preempting_on) for uid in planner.begin_round(self.now))
        return {recall.pod.name: recall for recall in planned if recall}

    def _ask(self, verb, name, nodes, options):
        status = {"nominatedNodeName": options.pop("nominated", "")}
        if message := options.pop("refused", ""):
            status["conditions"] = [{"type": "PodScheduled", "status": "False", "message": message}]
        pod = pod_from_manifest(manifests.pod(name, **options) | {"status": status})
        answer = getattr(self.cycle.in_effect(), verb)(pod, nodes, self.now)
        self.cycle.in_effect().follow_up()
        return answer
