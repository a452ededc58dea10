"""The parts of a pod's spec that state preferences."""

from loadgate_policies.model.nodes import ZONE_LABEL

HOST, ZONE = "kubernetes.io/hostname", ZONE_LABEL
MARKED = {"key": "DeletionCandidateOfClusterAutoscaler", "value": "1700000000", "effect": "PreferNoSchedule"}
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def prefers_nodes(**weights):
    """Each key is a label whose value must be `yes`."""
    terms = [
        {"weight": weight, "preference": {"matchExpressions": [{"key": key, "operator": "In", "values": ["yes"]}]}}
        for key, weight in weights.items()
    ]
    return {"nodeAffinity": {_PREFERRED: terms}}


def near(app, key=HOST, weight=100, **term):
    term |= {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    return {"podAffinity": {_PREFERRED: [{"weight": weight, "podAffinityTerm": term}]}}


def away_from(app, key=HOST, weight=100, **term):
    return {"podAntiAffinity": near(app, key, weight, **term)["podAffinity"]}


def spread(app, key=HOST, **constraint):
    selector = {"matchLabels": {"app": app}}
    return {
        "maxSkew": 1,
        "topologyKey": key,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": selector,
    } | constraint
