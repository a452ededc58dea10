"""What users stored with a release opens whole in every later one."""

from pathlib import Path

import yaml

from loadgate_policies.model.readings import parse_reading
from loadgate_policies.policy.loading import load_policy
from tests.support.helm import render

HERE = Path(__file__).parent


def test_a_v1_policy():
    policy = load_policy(str(HERE / "policy-v1.yaml")).policy
    cpu = policy.metrics["cpu"]
    assert (cpu.period, cpu.max_age, cpu.threshold, cpu.window, cpu.weight, cpu.node_label) == (
        30,
        120,
        0.7,
        180,
        2,
        "instance",
    )
    assert (policy.mode, policy.query("cpu"), policy.max_wait) == ("shadow", 'cpu{cluster="prod"}', 300)
    assert (policy.metrics["swing"].deviation_of, policy.metrics["network"].threshold) == ("cpu", 1e9)
    assert policy.threshold("cpu", policy.pool_of({"pool": "batch"})) == 0.9
    scoring, exempt, autoscale = policy.scoring, policy.exempt, policy.autoscale
    assert (scoring.strategy, scoring.target, scoring.margin, scoring.sensitivity, scoring.shortlist) == (
        "risk",
        0.5,
        2,
        3,
        20,
    )
    assert (exempt.daemon_sets, exempt.namespaces, exempt.min_priority) == (False, ["kube-system"], 1000)
    assert (autoscale.after, autoscale.hysteresis, autoscale.min_node_age) == (60, 0.1, 900)


def test_v1_annotations():
    stored = yaml.safe_load((HERE / "annotations-v1.yaml").read_text())
    assert list(map(parse_reading, stored.values())) == [(value, 1798188337) for value in (0.6231, 1.25e9, 1.5e-7)]


def test_v1_values():
    assert ("Deployment", "loadgate-scheduler") in render("-f", HERE / "values-v1.yaml")
