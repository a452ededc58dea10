"""The stored forms of learned sizes open whole in every later release."""

from pathlib import Path

from loadgate_policies.model.workloads import Workload
from loadgate_policies.policy.loading import load_policy
from loadgate_policies.sizes.table import SINGLE_POD, parse_shard
from tests.support.pure import GI, pod

HERE = Path(__file__).parent


def test_a_v1_table():
    assert parse_shard((HERE / "sizes-v1.json").read_text()).table == {
        ("ci", "CronJob", "nightly"): ({"memory": 268e6}, 1798188337, "", ()),
        ("shop", "Deployment", "web"): ({"cpu": 2, "memory": 1.07e9}, 1798188337, "", ()),
    }


def test_a_v1_table_with_roles_and_single_pods():
    assert parse_shard((HERE / "sizes-v1-roles.json").read_text()).table == {
        ("ml", "RayCluster", "train#2,4294967296"): ({"cpu": 1.9, "memory": 4e9}, 1798188337, "e6b70952", ()),
        ("shop", "StatefulSet", "db"): ({"cpu": 8}, 1798188337, "0a1b2c3d", ()),
        ("shop", SINGLE_POD, "db-3"): ({"cpu": 0.1}, 1798188337, "0a1b2c3d", ()),
    }


def test_a_v1_table_with_peaks_of_memory():
    (entry,) = parse_shard((HERE / "sizes-v1-peaks.json").read_text()).table.values()
    assert entry.memory_peaks == (1.3e9, 2.1e9)


def test_the_names_of_roles_and_the_digests_of_resources_stay_as_they_were_stored():
    worker = pod(cpu=2, memory=4 * GI, workload=Workload("ml", "RayCluster", "train"))
    assert (worker.role.name, worker.resources_digest) == ("train#2,4294967296", "e6b70952")


def test_a_v1_policy_with_sizes():
    sizes = load_policy(str(HERE / "policy-v1-sizes.yaml")).policy.sizes
    assert sizes.queries == {"cpu": "pod_cores{$selector}", "memory": "pod_bytes"}
    assert (sizes.period, sizes.window, sizes.max_age) == (60, 180, 172800)
