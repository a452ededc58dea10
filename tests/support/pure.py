"""Small policies, nodes and pods on virtual time."""

import yaml

from loadgate_policies.loading import parse_policy
from loadgate_policies.objects import Node, Pod, Resources
from loadgate_policies.readings import Reading, format_reading

NOW = 1_800_000_000.0
GI = 2**30


def policy_values(**overrides):
    metrics = {
        "cpu": {"query": "cpu", "resource": "cpu", "threshold": "70%", "maxAge": "5m"},
        "memory": {"query": "memory", "resource": "memory", "threshold": "85%", "maxAge": "5m"},
    }
    return {"apiVersion": "loadgate.io/v1", "kind": "LoadPolicy", "metrics": metrics, **overrides}


def policy(**overrides):
    return parse_policy(yaml.safe_dump(policy_values(**overrides), sort_keys=False).encode(), "test").policy


def node(name, cpu=None, memory=None, *, at=NOW, others=None, **fields):
    """Ten cores, so that a core is ten points."""
    values = {"cpu": cpu, "memory": memory, **(others or {})}
    annotations = {key: format_reading(Reading(value, at)) for key, value in values.items() if value is not None}
    size = Resources(10, 100 * GI)
    return Node(name, capacity=size, allocatable=size, annotations=annotations, uid=name, **fields)


def pod(uid="pod", cpu=0.0, memory=0.0, **fields):
    return Pod(uid, requests=Resources(cpu, memory), **fields)
