"""The stored forms of learned sizes open whole in every later release."""

from pathlib import Path

from loadgate_policies.policy.loading import load_policy
from loadgate_policies.sizes.table import parse_shard

HERE = Path(__file__).parent


def test_a_v1_table():
    assert parse_shard((HERE / "sizes-v1.json").read_text()) == {
        ("ci", "CronJob", "nightly"): ({"memory": 268e6}, 1798188337),
        ("shop", "Deployment", "web"): ({"cpu": 2, "memory": 1.07e9}, 1798188337),
    }


def test_a_v1_policy_with_sizes():
    sizes = load_policy(str(HERE / "policy-v1-sizes.yaml")).policy.sizes
    assert sizes.queries == {"cpu": "pod_cores{$selector}", "memory": "pod_bytes"}
    assert (sizes.period, sizes.window, sizes.max_age) == (60, 180, 172800)
