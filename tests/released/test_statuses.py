"""What the services publish, and policies with relief or with expressions, keep their meaning."""

import json
from pathlib import Path

import msgspec
import pytest

from loadgate_cluster.api.placeholders import read_placeholders
from loadgate_cluster.api.pods import decode_pod
from loadgate_cluster.api.statuses import AnnotatorStatus, ExtenderStatus, MoverStatus, status_name
from loadgate_policies.model.moves import MoveLog
from loadgate_policies.policy.loading import load_policy
from loadgate_policies.shadow import ShadowLog

HERE = Path(__file__).parent


@pytest.mark.parametrize("kind", [AnnotatorStatus, ExtenderStatus, MoverStatus, ShadowLog])
def test_a_status_opens_whole(kind):
    stored = json.loads((HERE / "statuses-v1.json").read_text())[status_name(kind, None).removeprefix("loadgate-")]
    written_again = json.loads(msgspec.json.encode(msgspec.json.decode(json.dumps(stored), type=kind)))
    stored.pop("holds", None)  # It confirmed held room to the mover, for the few seconds of a move.
    assert stored.items() <= written_again.items()


@pytest.mark.parametrize("version", [1, 2])
def test_the_record_of_moves_opens_whole(version):
    stored = json.loads(text := (HERE / f"moves-v{version}.json").read_text())
    stored["moves"] = [{"startsFirst": False, "blamed": "", "readySince": None} | move for move in stored["moves"]]
    assert json.loads(msgspec.json.encode(msgspec.json.decode(text, type=MoveLog))) == stored


def test_a_released_pod_can_be_given_back():
    pod = decode_pod((HERE / "released-pod-v1.json").read_bytes())
    assert pod.release == ("abc12", 1798187720.0, "web-abc12", "5e1f") and str(pod.owner) == "shop/Deployment/web"


def test_a_policy_with_relief():
    relief = load_policy(str(HERE / "policy-v1-relief.yaml")).policy.relief
    assert list(dict(relief).values()) == ["shadow", 600, 0.03, 3600, ["Deployment", "StatefulSet"], 2, 1, []]


def test_a_policy_with_expressions():
    policy = load_policy(str(HERE / "policy-v1-selectors.yaml")).policy
    assert str(policy.metrics["cpu"].node_selector) == (
        "kubernetes.io/os=linux,eks.amazonaws.com/compute-type notin (fargate)"
    )
    assert policy.pool_of({"nvidia.com/gpu.present": ""}).name == "gpu" and policy.pool_of({}) is None


def test_what_a_pool_has_asked_for_is_read_back():
    class Stored:
        def json(self, *_, **__):
            return json.loads((HERE / "placeholders-v1.json").read_text())

    assert read_placeholders(Stored(), "loadgate") == {"general": (7, 1798187720.0, 5)}


def test_a_policy_with_the_keys_for_placeholders_and_for_starting_replacements_first():
    policy = load_policy(str(HERE / "policy-v1-autoscale.yaml")).policy
    assert (policy.autoscale.target, policy.autoscale.max_nodes) == (0.8, 40)
    assert (policy.relief.min_replicas, policy.relief.disposable_volumes) == (2, ["scratch"])


@pytest.mark.parametrize("kind", [AnnotatorStatus, MoverStatus])
def test_a_status_with_pools_or_cooling_nodes_opens_whole(kind):
    stored = json.loads((HERE / "statuses-v1-pools.json").read_text())[status_name(kind, None)]
    assert json.loads(msgspec.json.encode(msgspec.json.decode(json.dumps(stored), type=kind))) == stored
