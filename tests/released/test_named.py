"""A named policy, its annotations and a share above 2 keep their meaning."""

import json
from pathlib import Path

import yaml

from loadgate_cluster.api.objects import decode_node
from loadgate_lab import manifests
from loadgate_policies.load.projection import assess
from loadgate_policies.policy.loading import load_policy

HERE = Path(__file__).parent


def test_a_named_policy_reads_its_annotations():
    annotations = yaml.safe_load((HERE / "annotations-v1-named.yaml").read_text())
    node = decode_node(json.dumps(manifests.node("a", annotations=annotations)).encode())
    load = assess(load_policy(str(HERE / "policy-v1-named.yaml")).policy, node, 1798188337)
    assert (load.hot_metric, load.metrics["queue"].projected) == ("queue", 3)
