from loadgate_annotator.writing.patches import taint_patch
from loadgate_policies.model.keys import TAINT
from tests.support.pure import node

FOREIGN = {"key": "example.com/other", "effect": "NoExecute", "timeAdded": "2026-12-25T08:45:37Z"}


def test_other_owners_taints_are_sent_back_as_they_were():
    assert taint_patch(node("a", taints=(FOREIGN,)), True) == {"spec": {"taints": [FOREIGN, TAINT]}}
    assert taint_patch(node("a", taints=(TAINT, FOREIGN)), False) == {"spec": {"taints": [FOREIGN]}}
    assert taint_patch(node("a", taints=(TAINT,)), False) == {"spec": {"taints": None}}


def test_a_node_that_is_as_wanted_is_not_patched():
    assert taint_patch(node("a", taints=(TAINT,)), True) is taint_patch(node("a", taints=(FOREIGN,)), False) is None
