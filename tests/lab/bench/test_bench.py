"""The benchmarks on a small cluster. The tests check counts and arithmetic, and leave speeds to the benchmarks.

`make test` runs only the router's, which shows that the command works.
"""

import pytest

from tests.support.live import report


def bench(*flags):
    figures = report("bench", *flags)["figures"]
    return {figure["name"]: figure["value"] for figure in figures}


def ratio(value):
    """Figures are rounded to three places."""
    return pytest.approx(value, rel=0.01, abs=0.002)


@pytest.mark.slow
def test_every_ratio_of_throughput_is_that_of_its_two_arms():
    values = bench("--part=throughput", "--nodes=20", "--rounds=1", "--burst=20")
    kinds = [name.removesuffix(": loadgate") for name in values if name.endswith(": loadgate")]
    assert len(kinds) == 6
    for kind in kinds:
        ours, alone = values[f"{kind}: loadgate"], values[f"{kind}: scheduler alone"]
        assert values[f"{kind}: loadgate / alone"] == ratio(ours / alone)
    # This is the scheduler's timeout at work, so a faster machine cannot make it less.
    assert values["a frozen extender costs each pod"] >= 0.5


def test_the_routers_ratio_is_that_of_its_two_namespaces():
    values = bench("--part=router", "--rounds=1", "--burst=20")
    assert values["routed / unrouted"] == ratio(values["creating a pod, routed"] / values["creating a pod, unrouted"])


@pytest.mark.slow
def test_the_annotator_queries_once_a_period_and_patches_a_node_at_most_once_for_each_metric():
    values = bench("--part=annotator", "--part=soak", "--nodes=20", "--period=2s", "--soak=2s")
    assert 0.8 <= values["queries per metric per period"] <= 1.2
    assert 0 < values["changing load: patches per node per period"] <= 2
    assert 0 < values["steady load: patches per node in 60 periods"] <= 2 * 60
    assert values["readings that expired"] == 0
    assert values["pods that the extender tracks at the end"] > 0


@pytest.mark.slow
def test_the_extender_is_measured_at_both_sizes_and_answers_through_a_relist():
    sizes = ("--nodes=20", "--pods=40", "--rounds=1", "--period=2s")
    values = bench("--part=scaling", "--part=relist", "--part=latency", *sizes)
    assert all(values[f"extender peak memory, {size}"] > 0 for size in ("2 nodes, 4 pods", "20 nodes, 40 pods"))
    assert values["pods in the extender's memory as in flight"] == 40
    assert values["full lists"] >= 4 and values["answers during the relist"] >= 100
    assert all(values[f"p99, {n} candidates"] >= values[f"median, {n} candidates"] > 0 for n in (2, 21))


@pytest.mark.slow
def test_every_report_is_timed_against_kubectl():
    values = bench("--part=reports", "--nodes=20", "--pods=10", "--rounds=1")
    reports = ("status", "top", "top workloads", "explain POD", "explain node", "explain deploy", "capacity", "moves")
    assert list(values) == ["kubectl get pods -A", *(f"{name} / kubectl" for name in reports)]
    assert min(values.values()) > 0


@pytest.mark.slow
def test_memory_is_measured_once_every_workload_is_learned_and_again_at_the_limits():
    values = bench("--part=sizes", "--nodes=20", "--pods=40", "--period=2s")
    assert all(values[f"{name} peak memory, 40 pods in 4 workloads"] > 0 for name in ("extender", "mover", "router"))
    at_the_limits = values["annotator peak memory, with 64 metrics of which 8 do not aggregate"]
    assert at_the_limits >= values["annotator peak memory, 40 pods in 4 workloads"] > 0


@pytest.mark.slow
def test_no_overdue_pod_takes_a_hot_node_while_a_cool_one_suits_it():
    values = bench("--part=waiting", "--nodes=120", "--burst=10", "--period=1s")
    assert values["of 40 overdue pods that have a cool node, those on hot ones"] == 0
    for arm in ("stock scheduler: ", ""):
        figure = f"{arm}new pod that selects a cool node"
        assert values[f"{figure}: longest wait"] >= values[f"{figure}: median wait"] > 0


@pytest.mark.slow
def test_waiting_in_a_pool_is_measured_for_the_stock_scheduler_and_both_settings():
    values = bench("--part=waiting-pool", "--nodes=200", "--burst=10", "--period=1s")
    for arm in ("stock scheduler", "defaults", "new pods first"):
        figure = f"{arm}: new pod that selects a cool node"
        assert values[f"{figure}: longest wait"] >= values[f"{figure}: median wait"] > 0
    for arm in ("defaults", "new pods first"):
        assert values[f"{arm}: until 40 waiting pods reach the one node that cooled"] > 0


@pytest.mark.slow
def test_planning_finds_as_many_moves_as_may_start_and_none_without_room():
    values = bench("--part=planning", "--nodes=100", "--pods=1000")
    assert values["as by default: moves"] == 5 < values["with 100 moves at once: moves"]
    assert values["with no room anywhere: moves"] == 0


@pytest.mark.slow
def test_the_made_up_day_has_heat_that_the_replay_lowers():
    values = bench("--part=preview", "--nodes=200", "--pods=1000")
    assert values["pods in the day"] > 300 and values["peak memory"] > 0
    assert values["hot node-hours, actual"] > values["hot node-hours, loadgate"]
