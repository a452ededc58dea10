import pytest

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.quantities import Resources
from loadgate_policies.sizes.kinds import Sizing
from tests.support.pure import GI, NOW, amounts, node, pod, policy

SIZING = Sizing(learned=amounts(web=2, wild=2000), inferred=amounts(web=3, api=(4, GI)), largest=Resources(16, 64 * GI))


@pytest.mark.parametrize(
    ("subject", "cpu", "memory"),
    [
        (pod(cpu=1, of="web", declared={"cpu": 5}), (5, "declared"), (200 * 2**20, "guessed")),
        (pod(cpu=1, memory=GI, of="web"), (2, "learned"), (GI, "guessed")),
        (pod(cpu=1, of="api", declared={"memory": 0}), (4, "inferred"), (0, "declared")),
        (pod(cpu=1, of="new"), (1, "guessed"), (200 * 2**20, "guessed")),
        (pod(of="web", declared={"cpu": 17, "memory": 1e30}), (2, "learned"), (200 * 2**20, "guessed")),
        (pod(of="wild"), (0.1, "guessed"), (200 * 2**20, "guessed")),
    ],
    ids=["declared", "learned", "inferred", "guessed", "absurdly declared", "learned in the wrong unit"],
)
def test_the_first_that_is_known_counts_for_each_resource(subject, cpu, memory):
    assert (SIZING.size(subject, "cpu"), SIZING.size(subject, "memory")) == (cpu, memory)


def test_no_pod_uses_more_than_its_node_has():
    assert [SIZING.size(pod(of=name), "cpu", capacity=1).amount for name in ("web", "api")] == [1, 1]


def test_a_pod_cannot_close_its_node_by_declaring_more_than_that_has():
    greedy = pod(cpu=0.1, node="small", bound=NOW, declared={"cpu": 60})
    view = LoadView.of(policy(), [node("small", 0.1, cores=4), node("big", 0.1, cores=64)], [greedy], NOW)
    assert view.loads["small"].metrics["cpu"].projected == 0.125


def test_a_size_stops_being_absurd_when_a_node_that_big_appears():
    view = LoadView.of(
        policy(), [node("a", 0.1, cores=4)], [pod(cpu=1, node="a", bound=NOW, of="web")], NOW, amounts(web=6)
    )
    assert view.hot == {}
    view.set_node(node("big", cores=64), NOW)
    assert view.hot == {"a": "cpu"}
