import pytest

from loadgate_policies.model.constraints import NAME_FIELD, ConstrainedPod, Constraints, Requirement, Toleration
from loadgate_policies.model.keys import TAINT, TAINT_KEY
from tests.support.pure import node, pod

LABELS = {"zone": "a", "cores": "8"}


@pytest.mark.parametrize(
    ("requirement", "holds"),
    [
        (("zone", "In", ["a", "b"]), True),
        (("zone", "In", ["b"]), False),
        (("zone", "NotIn", ["a"]), False),
        (("rack", "NotIn", ["a"]), True),
        (("zone", "Exists"), True),
        (("rack", "Exists"), False),
        (("zone", "DoesNotExist"), False),
        (("rack", "DoesNotExist"), True),
        (("cores", "Gt", ["7"]), True),
        (("cores", "Gt", ["8"]), False),
        (("cores", "Lt", ["9"]), True),
        (("cores", "Lt", ["8"]), False),
        (("zone", "Gt", ["1"]), False),
        (("rack", "Lt", ["1"]), False),
        (("cores", "Gt"), False),
        ((NAME_FIELD, "In", ["n"]), True),
    ],
)
def test_required_node_affinity(requirement, holds):
    obstacle = Constraints(terms=[[Requirement(*requirement)]]).obstacle(node("n", labels=LABELS))
    assert obstacle == (None if holds else "node affinity")


def test_one_term_is_enough_if_all_of_it_holds():
    yes, no, subject = Requirement("zone", "Exists"), Requirement("rack", "Exists"), node("n", labels=LABELS)
    assert Constraints(terms=[[no], [yes, yes]]).obstacle(subject) is None
    assert Constraints(terms=[[yes, no], []]).obstacle(subject) == "node affinity"


@pytest.mark.parametrize(
    ("toleration", "covers"),
    [
        (Toleration("db", value="main"), True),
        (Toleration("db", value="other"), False),
        (Toleration("db"), False),
        (Toleration("db", "Exists"), True),
        (Toleration("gpu", "Exists"), False),
        (Toleration(operator="Exists"), True),
        (Toleration("db", "Exists", effect="NoSchedule"), True),
        (Toleration("db", "Exists", effect="NoExecute"), False),
    ],
)
def test_tolerations(toleration, covers):
    tainted = node("n", taints=({"key": "db", "value": "main", "effect": "NoSchedule"},))
    assert Constraints(tolerations=[toleration]).obstacle(tainted) == (None if covers else "taint")


@pytest.mark.parametrize(
    ("constraints", "fields", "obstacle"),
    [
        (Constraints(), {"taints": (TAINT,)}, "autoscale taint"),
        (Constraints(tolerations=[Toleration(TAINT_KEY)]), {"taints": (TAINT,)}, None),
        (Constraints(), {"taints": (TAINT, {"key": "db", "effect": "NoSchedule"})}, "taint"),
        (Constraints(), {"taints": ({"key": "db", "effect": "PreferNoSchedule"},)}, None),
        (Constraints(), {"cordoned": True}, "cordoned"),
        (Constraints(tolerations=[Toleration(operator="Exists")]), {"cordoned": True}, None),
        (Constraints({"zone": "b"}), {"labels": LABELS}, "node selector"),
        (Constraints(LABELS), {"labels": LABELS}, None),
    ],
)
def test_the_obstacle_is_named(constraints, fields, obstacle):
    assert constraints.obstacle(node("n", **fields)) == obstacle


def test_a_node_suits_a_pod_that_could_run_there_if_it_were_empty():
    gpu = Constraints(devices=["nvidia.com/gpu"], left_out=["and/or text for people"])
    assert ConstrainedPod(pod(cpu=10), Constraints()).suits(node("n", 0.99))
    assert not ConstrainedPod(pod(cpu=10.1), Constraints()).suits(node("n"))
    assert not ConstrainedPod(pod(), Constraints()).suits(node("n", cordoned=True))
    assert not ConstrainedPod(pod(), gpu).suits(node("n"))
    assert ConstrainedPod(pod(), gpu).suits(node("n", devices=("nvidia.com/gpu",)))
