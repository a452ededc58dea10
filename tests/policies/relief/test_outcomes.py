"""A move from its start on: where the replacement goes, when the old pod may go, and what follows for later moves."""

from dataclasses import replace

import msgspec
import pytest

from loadgate_policies.cycle import Cycle
from loadgate_policies.model.moves import MoveLog
from loadgate_policies.model.workloads import Workload
from loadgate_policies.relief.bounds import Timing, why_stopped
from tests.support.pure import policy
from tests.support.relief import Fleet

SETTLED, TIMEOUT = 420, 720
LOADS = {"hot": 0.8, "cool": 0.2, "spare": 0.3, "other": 0.6}


@pytest.fixture
def cluster():
    fleet = Fleet(**LOADS)
    for name in ("a", "b", "c", "d"):
        fleet.deploy(name, 2, "hot", "other")
    return fleet


def test_the_old_pod_may_go_only_once_the_replacement_has_been_ready_for_a_period(cluster):
    move, new = cluster.begin()
    cluster.start(new, "cool", ready=False)
    assert not cluster.follow(100).proven and not cluster.start(new, "cool").proven
    assert [cluster.follow(seconds).proven for seconds in (59, 1)] == [[], [move]]


@pytest.mark.parametrize(
    ("on", "later", "note"),
    [
        ("cool", {"ready": False}, "stopped being ready"),
        ("cool", {"restarted": 1.0}, "crashed"),
        ("cool", {"scheduler": "default-scheduler"}, "did not go to the scheduler"),
        ("hot", {}, "came back"),
        ("other", {}, "other is hot with the replacement"),
    ],
)
def test_a_replacement_that_does_not_prove_itself_costs_no_eviction(cluster, on, later, note):
    move, new = cluster.begin()
    cluster.start(new, on)
    cluster.follow(30)
    cluster.start(new, on, **later)
    assert not cluster.follow(60).proven and note in move.note and cluster.log.totals_since(0) == {"failed": 1}


@pytest.mark.parametrize(
    ("state", "seconds", "note"),
    [("absent", 61, "created no replacement"), ("pending", 61, "no node took"), ("starting", 721, "not ready in time")],
)
def test_a_replacement_has_only_so_long(cluster, state, seconds, note):
    move, new = cluster.begin()
    cluster.pending = [new] * (state == "pending")
    if state == "starting":
        cluster.start(new, "cool", ready=False)
    assert not cluster.follow(seconds - 2, **LOADS).changed and cluster.follow(2).changed == [move]
    assert move.state == "failed" and note in move.note


def test_a_move_whose_pod_was_never_released_is_undone_and_counts_against_nothing(cluster):
    (move,) = cluster.log.start(cluster.plan().moves, cluster.now)
    assert cluster.follow(6).changed == [move] and move.state == "undone"
    cluster.follow(300, **LOADS)
    assert cluster.moves() == [("a-0", "cool")]


def test_a_move_that_helps_causes_no_second_one_while_the_reading_trails(cluster):
    move = cluster.carry_out()
    cluster.follow(60, hot=0.8)
    plan = cluster.plan()
    assert not (plan.moves or plan.stuck) and "have yet to show" in plan.cooling["hot"]
    assert cluster.follow(SETTLED, hot=0.6, cool=0.4).changed == [move]
    assert cluster.log.totals_since(0) == {"evicted": 1, "helped": 1}


def test_a_move_is_not_judged_while_the_old_pod_is_still_stopping(cluster):
    move, new = cluster.begin()
    cluster.start(new, "cool")
    cluster.view.set_pod(old := replace(cluster.view.pods.get(move.uid), terminating=True), cluster.now)
    assert cluster.follow().changed == [move] and not cluster.follow(2 * SETTLED, hot=0.8).changed
    cluster.view.drop_pod(old, cluster.now)
    assert cluster.follow(SETTLED, hot=0.6).changed == [move] and move.state == "helped"


def test_two_replicas_leave_a_node_one_after_the_other():
    cluster = Fleet(**LOADS)
    cluster.deploy("web", 1, "hot", "hot", "other")
    cluster.carry_out()
    assert cluster.moves() == [("web-1", "spare")]


@pytest.mark.parametrize(
    ("loads", "note"),
    [
        ({"hot": 0.79}, "hot did not cool"),
        ({"hot": 0.6, "cool": 0.75}, "cool became hot"),
        ({"hot": 0.6, "cool": 0.2, "other": 0.8}, "its load went to the replica on other"),
    ],
)
def test_a_move_that_fails_backs_its_workload_off(cluster, loads, note):
    move = cluster.carry_out()
    cluster.hot_since = lambda node: move.changed
    assert cluster.follow(SETTLED, **loads).changed == [move] and note in move.note
    cluster.follow(600, **LOADS | {"hot": 0.1, "other": 0.8})
    assert cluster.moves() == [("b-1", "cool")]


@pytest.mark.parametrize("loads", [{"hot": 0.85}, {"hot": 1.0, "cool": 0.75}])
def test_load_that_rises_during_a_move_is_not_held_against_it(cluster, loads):
    move = cluster.carry_out()
    for stayed in cluster.view.pods.on("hot"):
        cluster.measure(stayed, 2.8)
    assert cluster.follow(SETTLED, **loads).changed == [move] and move.state == "helped"


def test_a_sibling_whose_node_was_hot_before_the_move_did_not_take_over_its_load(cluster):
    move = cluster.carry_out()
    assert cluster.follow(SETTLED, hot=0.6, cool=0.2, other=0.8).changed == [move] and move.state == "helped"


def test_a_move_is_not_judged_by_the_load_of_other_replacements_that_went_elsewhere():
    cluster = Fleet(a=0.85, b=0.8, new=0.0, other=0.4)
    cluster.deploy("api", 2, "a")
    cluster.deploy("web", 1.5, "b", "other")
    first, second = cluster.plan().moves
    assert (first.target, second.target) == ("new", "new")
    cluster.carry_out(on="other", move=first)
    cluster.carry_out(move=second)
    cluster.hot_since = lambda node: cluster.now
    cluster.follow(SETTLED, a=0.65, b=0.65, new=0.15, other=0.75)
    assert second.state == "helped"


@pytest.mark.parametrize(("cores_that_stay", "moves"), [(6, 4), (1, 1)])
def test_a_move_frees_its_turn_at_the_eviction_only_if_pods_account_for_the_load(cores_that_stay, moves):
    hot = [f"hot{index}" for index in range(6)]
    loads = dict.fromkeys(hot, 0.8) | dict.fromkeys("uvwxyz", 0.1)
    cluster = Fleet(policy(relief={"maxMoves": 1}), **loads)
    for name in hot:
        cluster.deploy(f"movable-{name}", 2, name)
        cluster.deploy(f"fixed-{name}", cores_that_stay, name, labels={"loadgate.io/relief": "disabled"})
    while planned := cluster.plan().moves:
        cluster.follow(**loads)
        cluster.carry_out(move=planned[0])
    assert [move.state for move in cluster.log.moves] == ["ready"] * moves
    assert "maxMoves is 1" in cluster.plan().stuck["hot5"]


def test_a_sibling_whose_node_turns_hot_after_a_move_waits_for_its_verdict():
    cluster = Fleet(**LOADS)
    cluster.deploy("web", 2, "hot", "other")
    cluster.carry_out()
    cluster.hot_since = lambda node: cluster.now
    cluster.follow(60, other=0.8)
    assert "may have taken over" in cluster.plan().stuck["other"]


def pinned(nodes):
    """A wrong formula keeps some of 30 nodes at 95%. Return the evictions of three hours, and the cluster."""
    loads = {f"n{index}": 0.95 if index < nodes else 0.2 for index in range(30)}
    cluster = Fleet(**loads)
    for index in range(min(48, 12 * nodes)):
        cluster.deploy(f"app{index}", 0.6, f"n{index % nodes}")
    for _ in range(180):
        cluster.follow(60, **loads)
        if moves := cluster.plan().moves:
            cluster.carry_out(move=moves[0])
    return cluster.log.totals_since(0)["evicted"], cluster


@pytest.mark.parametrize("nodes", [1, 2, 3, 12])
def test_a_wrong_formula_causes_few_evictions(nodes):
    assert 0 < pinned(nodes)[0] <= 8


def test_failures_stop_the_mover_until_they_are_old_even_across_a_restart():
    _, cluster = pinned(12)
    cluster.log = msgspec.json.decode(msgspec.json.encode(cluster.log), type=MoveLog)
    assert "relief has stopped until" in cluster.plan().stuck["n0"]
    cluster.follow(Timing.of(cluster.view.policy).history, **{f"n{n}": 0.2 if n else 0.95 for n in range(30)})
    assert cluster.moves()


def test_moves_that_fail_on_one_target_count_as_one_failure():
    cluster = Fleet(a=0.8, b=0.8, c=0.8, new=0.0)
    for name in "abc":
        cluster.deploy(name, 1.5, name)
    for move in cluster.plan().moves:
        cluster.carry_out(move=move)
    cluster.follow(SETTLED, a=0.6, b=0.6, c=0.6, new=0.8)
    assert cluster.log.totals_since(0)["failed"] == 3 and "has stopped" not in cluster.plan().stuck["new"]


@pytest.mark.parametrize(("cores_of_new_pods", "stops"), [(6, False), (1, True)])
@pytest.mark.parametrize("is_evicted", [True, False])
def test_targets_that_new_pods_heat_count_as_one_failure(cores_of_new_pods, stops, is_evicted):
    cluster = Fleet(a=0.8, b=0.8, c=0.8, x=0.4, y=0.4, z=0.4)
    for name in "abc":
        cluster.deploy(name, 1.5, name)
    for move in cluster.plan().moves:
        if is_evicted:
            cluster.carry_out(move=move)
        else:
            cluster.start(cluster.begin(move)[1], move.target)
    cluster.deploy("growing", cores_of_new_pods, *"xyz")
    cluster.follow(SETTLED if is_evicted else 1, a=0.65, b=0.65, c=0.65, x=0.75, y=0.75, z=0.75)
    assert [move.state for move in cluster.log.moves] == ["failed"] * 3
    assert bool(why_stopped(cluster.view.policy, cluster.log)) == stops


def test_a_target_is_blamed_if_its_pods_account_only_for_another_metric_than_the_hot_one():
    cluster = Fleet(hot=0.8, cool=0.4)
    cluster.deploy("web", 1.5, "hot")
    cluster.deploy("steady", 3, "cool")
    move, new = cluster.begin()
    cluster.read("cool", 0.4, memory=0.95)
    cluster.start(new, "cool")
    assert (move.metric, move.state, move.blamed) == ("cpu", "failed", "cool")


def test_a_pod_that_is_deleted_before_its_replacement_is_ready_does_not_count_as_evicted():
    cluster = Fleet(hot=0.8, cool=0.2)
    (old,) = cluster.deploy("web", 1.5, "hot")
    move, new = cluster.begin()
    cluster.start(new, "cool", ready=False)
    cluster.view.drop_pod(old, cluster.now)
    cluster.follow(1)
    assert (move.state, move.note) == ("undone", "the pod was deleted")
    assert not cluster.log.totals_since(0)["evicted"]


def test_a_replacement_is_not_moved_again():
    cluster = Fleet(hot=0.8, cool=0.2, other=0.6)
    cluster.deploy("web", 2, "hot", "other")
    cluster.carry_out()
    cluster.follow(SETTLED, hot=0.6, cool=0.4, other=0.6)
    cluster.follow(900, hot=0.1, cool=0.8, other=0.6)
    assert "moved before" in cluster.plan().stuck["cool"]


@pytest.fixture
def stateful():
    fleet = Fleet(policy(relief={"kinds": ["StatefulSet"]}), **LOADS)
    fleet.deploy("db", 2, "hot", "other", workload=Workload("default", "StatefulSet", "db"))
    return fleet


@pytest.mark.parametrize(("on", "state"), [("cool", "helped"), ("hot", "failed"), (None, "failed")])
def test_a_stateful_sets_pod_is_evicted_first(stateful, on, state):
    move, new = stateful.begin()
    assert move.state == "evicted"
    if on:
        stateful.start(new, on)
    stateful.follow(TIMEOUT + 1, hot=0.6, cool=0.4)
    assert move.state == state


def test_a_move_whose_pod_was_never_evicted_is_forgotten(stateful):
    stateful.log.start(stateful.plan().moves, stateful.now)
    assert not stateful.follow(TIMEOUT + 1).changed and not stateful.log.moves and not stateful.log.totals_since(0)


def test_the_replacement_keeps_off_the_source_and_off_nodes_that_it_would_make_hot_but_never_waits(cluster):
    cycle, (_, new) = Cycle(cluster.view), cluster.begin()
    cluster.read("hot", 0.1)
    for names, expected in ((["hot", "spare", "other"], ["spare"]), (["hot"], ["hot"])):
        assert list(cycle.filter(new, names, cluster.now).offered) == expected
