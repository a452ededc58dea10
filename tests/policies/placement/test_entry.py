from dataclasses import FrozenInstanceError

import pytest

from loadgate_policies.load.view import LoadView
from loadgate_policies.placement.decision import Placement, Question
from tests.support.pure import NOW, decide, node, pod, policy

NODES = [node("a", 0.3), node("b", 0.1), node("c", 0.6), node("hot", 0.9)]
NAMES = [each.name for each in NODES]
RULES = policy(scoring={"shortlist": 2})


@pytest.mark.parametrize(
    ("question", "refused", "offered", "scored", "best"),
    [
        (Question.PLACE, {"hot": "cpu"}, ("b", "a"), {"a", "b"}, "b"),
        (Question.FILTER, {"hot": "cpu"}, ("b", "a"), set(), None),
        (Question.ADMIT, {"hot": "cpu"}, ("a", "b", "c"), set(), None),
        (Question.PRIORITIZE, {}, tuple(NAMES), set(NAMES), "b"),
    ],
)
def test_each_question_gets_its_part(question, refused, offered, scored, best):
    decision = decide(LoadView.of(RULES, NODES, (), NOW), question=question)
    assert (decision.refused, decision.offered, set(decision.scores), decision.best) == (refused, offered, scored, best)
    assert decision.overdue is False


def test_asking_changes_nothing_and_a_decision_stays_as_it_was_made():
    view, asking = LoadView.of(RULES, NODES, (), NOW), pod(cpu=2)
    placement = Placement(view)
    view.hold(asking, "c", NOW)
    first = placement.decide(asking, NAMES, NOW)
    assert placement.decide(asking, NAMES, NOW + 999) == first and view.pods_kept == 1
    view.release(asking, NOW)
    assert set(first.refused) == {"c", "hot"} and set(placement.decide(asking, NAMES, NOW).refused) == {"hot"}
    with pytest.raises(FrozenInstanceError):
        first.best = "hot"
    with pytest.raises(TypeError):
        first.scores["hot"] = 10


def test_a_placement_follows_nodes_that_change_and_go():
    view = LoadView.of(RULES, NODES, (), NOW)
    placement = Placement(view)
    view.set_node(node("c", 0.0), NOW)
    assert placement.decide(pod(), NAMES, NOW).best == "c"
    view.drop_node("c")
    assert placement.decide(pod(), NAMES, NOW).best == "b"


def test_with_no_candidates_there_is_no_best():
    decision = decide(LoadView.of(RULES, NODES, (), NOW), names=["hot"])
    assert (decision.passed, decision.scores, decision.best) == ((), {}, None)
