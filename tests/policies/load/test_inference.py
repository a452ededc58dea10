"""Clusters whose readings are the sum of their pods' true use and their own load."""

import random

import pytest

from loadgate_policies.load.inference import Inference
from loadgate_policies.load.view import LoadView
from tests.support.pure import NOW, amounts, deployment, node, pod, policy

LONG_AGO = NOW - 9999


def cluster(cores, own, started=LONG_AGO, **workloads):
    """Each workload is (request, true use, replicas on each node)."""
    pods, used = [], [share * size for share, size in zip(own, cores, strict=True)]
    for name, (request, use, counts) in workloads.items():
        for index, count in enumerate(counts):
            pods += [
                pod(f"{name}-{index}-{n}", cpu=request, node=f"n{index}", started=started, of=name)
                for n in range(count)
            ]
            used[index] += count * use
    return [node(f"n{index}", min(1, used[index] / size), cores=size) for index, size in enumerate(cores)], pods


def with_inferred_sizes(nodes, pods, now=NOW, learned=None):
    view = LoadView.of(policy(), nodes, pods, now)
    view.use_sizes(learned or {}, Inference().update(view.snapshot(), learned or {}, now), now)
    return view


def size(nodes, pods, name="web", learned=None):
    view = with_inferred_sizes(nodes, pods, learned=learned)
    return view.sizing.size(next(each for each in pods if each.workload.name == name), "cpu")[:2]


def about(amount, kind="inferred"):
    return pytest.approx(amount, rel=0.25), kind


UNEQUAL, COUNTS = [4, 8, 16] * 4, [1, 2, 3, 1, 1, 3, 0, 2, 2, 1, 1, 3]


@pytest.mark.parametrize("own", [[0] * 12, [0.15] * 12, [0, 0.4, 0.5, *[0] * 9]], ids=["idle", "all busy", "two busy"])
@pytest.mark.parametrize(("requested", "use"), [(0.5, 2), (1, 1), (3, 0.5), (0, 1.5)])
def test_a_wrong_request_is_found_out(own, requested, use):
    assert size(*cluster(UNEQUAL, own, web=(requested, use, COUNTS))) == about(use)


@pytest.mark.parametrize(("cores", "requested", "use", "count"), [(8, 1, 0.114, 7), (8, 0.5, 2, 2)])
def test_a_wrong_request_is_found_out_when_all_nodes_look_alike(cores, requested, use, count):
    assert size(*cluster([cores] * 3, [0] * 3, web=(requested, use, [count] * 3))) == about(use)


def test_a_node_is_shared_out_among_workloads():
    nodes, pods = cluster([16] * 6, [0] * 6, web=(0.5, 2, [3, 2, 0, 1, 0, 2]), api=(2, 0.5, [0, 2, 4, 1, 3, 1]))
    assert (size(nodes, pods), size(nodes, pods, "api")) == (about(2), about(0.5))


def test_pods_of_known_size_are_taken_off_first():
    nodes, pods = cluster([16] * 3, [0] * 3, web=(1, 1, [2, 3, 1]), db=(0.1, 4, [2, 3, 1]))
    assert size(nodes, pods, learned=amounts(db=4)) == about(1)


@pytest.mark.parametrize(
    ("own", "counts"),
    [
        ([0.5] * 6, [1] * 6),
        ([0.5] * 6, [2, 2, 0, 0, 0, 0]),
        ([0.5] * 6, [1, 2, 3, 1, 2, 3]),
        ([0.6, 0.6, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0]),
        ([0.6, 0.5, 0.4, 0, 0, 0], [1] * 6),
        ([0.7, 0.6, 0.5, 0.3, 0.2, 0.1], [1] * 6),
        ([0.6, 0, 0, 0, 0, 0], [5, 0, 0, 0, 0, 0]),
    ],
)
@pytest.mark.parametrize("use", [0.05, 0.25, 0.5])
def test_pods_are_not_blamed_for_load_that_none_of_them_causes(own, counts, use):
    assert size(*cluster([16] * 6, own, web=(use, use, counts)))[0] <= 1.5 * use


def test_young_pods_are_no_evidence_of_a_size():
    assert size(*cluster(UNEQUAL, [0] * 12, started=NOW - 200, web=(0.5, 2, COUNTS))) == (0.5, "guessed")


def test_stale_readings_tell_nothing():
    nodes, pods = cluster(UNEQUAL, [0] * 12, web=(0.5, 2, COUNTS))
    assert with_inferred_sizes(nodes, pods, NOW + 301).sizing.inferred == {}


def test_short_runs_add_up():
    runs = [
        pod(
            f"run-{n}-{m}",
            cpu=0.5,
            node=f"n{n}",
            started=NOW - 60 * (m % 5 + 1),
            ended=NOW - 60 * (m % 5),
            finished=True,
            of="web",
        )
        for n, count in enumerate((5, 10, 15))
        for m in range(count)
    ]
    assert size([node(f"n{n}", 0.2 * (n + 1)) for n in range(3)], runs) == about(2)


def test_a_size_outlasts_a_rollout_follows_a_change_and_is_forgotten_after_a_day():
    inference = Inference()

    def after(use, started, now=NOW):
        snapshot = LoadView.of(policy(), *cluster(UNEQUAL, [0] * 12, started, web=(0.5, use, COUNTS)), now).snapshot()
        return (entry := inference.update(snapshot, amounts(), now).get(deployment("web"))) and entry.amounts["cpu"]

    assert after(2, LONG_AGO) == after(0.3, NOW - 30) == pytest.approx(2, rel=0.1)
    assert after(1, LONG_AGO) == after(1, LONG_AGO, NOW + 86400) == pytest.approx(1, rel=0.1)
    assert after(1, LONG_AGO, NOW + 86401) is None


@pytest.mark.parametrize("seed", range(5))
def test_the_fit_settles_on_a_cluster_of_many_workloads(seed):
    chance = random.Random(seed)
    uses = {f"app-{n}": chance.uniform(0.5, 1.5) for n in range(30)}
    workloads = {
        name: (use * chance.choice([0.25, 0.5, 1, 2, 5]), use, [int(chance.random() < 0.15) for _ in range(200)])
        for name, use in uses.items()
    }
    own = [0.05 + 0.3 * (chance.random() < 0.1) for _ in range(200)]
    inferred = with_inferred_sizes(*cluster([16] * 200, own, **workloads)).sizing.inferred
    assert {workload.name: entry.amounts["cpu"] for workload, entry in inferred.items()} == pytest.approx(
        uses, rel=0.25
    )


def test_a_workload_too_small_to_show_in_the_readings_stays_guessed():
    assert size(*cluster([16] * 6, [0] * 6, web=(0.05, 0.05, [1] * 6))) == (0.05, "guessed")
