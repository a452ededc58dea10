from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgate_policies.annotations.writes import plan_write
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.readings import MAX_SHARE, Reading
from tests.support.pure import GI, NOW, decide, node, pod, policy, sized

POLICY = policy()


def passed(nodes, arriving=None, rules=POLICY, pods=(), now=NOW, overdue=False):
    view = LoadView.of(rules, nodes, pods, NOW)
    return list(decide(view, arriving or pod(), [each.name for each in nodes], now, overdue).verdict.passed)


LOADS = st.none() | st.integers(0, 100).map(lambda percent: percent / 100)


@given(st.lists(st.tuples(LOADS, LOADS, st.sampled_from([0, 299, 301, -61])), max_size=12), st.booleans())
def test_the_filter_splits_its_input(cases, overdue):
    nodes = [node(f"n{n}", cpu, memory, at=NOW - age) for n, (cpu, memory, age) in enumerate(cases)]
    names = [each.name for each in nodes]
    result = decide(LoadView.of(POLICY, nodes, (), NOW), overdue=overdue).verdict
    hot = {
        n for n, (c, m, age) in zip(names, cases, strict=True) if 0 <= age < 300 and ((c or 0) > 0.7 or (m or 0) > 0.85)
    }
    assert list(result.passed) == [name for name in names if name not in result.refused]
    if overdue and names and hot == set(names):
        assert len(result.passed) == 1 and result.overdue
    else:
        assert set(result.refused) == hot


def test_the_arriving_pods_own_request_is_left_out():
    assert passed([node("a", 0.7), node("b", 0.7001)], pod(cpu=9)) == ["a"]


def test_a_reading_expires_with_no_event():
    assert passed([node("a", 0.9)], now=NOW + 300) == []
    assert passed([node("a", 0.9)], now=NOW + 301) == ["a"]


def test_a_future_reading_counts_once_its_time_comes():
    assert passed([node("a", 0.9, at=NOW + 100)]) == ["a"]
    assert passed([node("a", 0.9, at=NOW + 100)], now=NOW + 41) == []


@pytest.mark.parametrize(
    ("arriving", "exempt", "passes"),
    [
        (pod(of_daemon_set=True), {}, True),
        (pod(of_daemon_set=True), {"daemonSets": False}, False),
        (pod(ignored=True), {}, True),
        (pod(namespace="kube-system"), {}, False),
        (pod(namespace="kube-system"), {"namespaces": ["kube-system"]}, True),
        (pod(priority=2_000_000_000), {}, True),
        (pod(priority=1_000_000_000), {}, False),
        (pod(priority=10), {"minPriority": 10}, True),
    ],
)
def test_exemptions(arriving, exempt, passes):
    assert bool(passed([node("a", 0.9)], arriving, policy(exempt=exempt))) == passes


def test_the_first_matching_pool_overrides_only_what_it_names():
    pools = [
        {"name": "batch", "nodeSelector": {"batch": True}, "thresholds": {"cpu": "90%"}},
        {"name": "later", "nodeSelector": {"batch": True}, "thresholds": {"cpu": "10%", "memory": "99%"}},
    ]
    batch = {"batch": "true"}
    nodes = [node("a", 0.8, 0.5, labels=batch), node("b", 0.8, 0.9, labels=batch), node("c", 0.8, 0.5)]
    assert passed(nodes, rules=policy(pools=pools)) == ["a"]


def test_max_wait_gives_the_least_loaded_only_when_all_are_refused():
    rules, hot = policy(maxWait="1m"), [node("a", 0.95), node("b", 0.75), node("c", 0.2, 0.99)]
    assert passed(hot, rules=rules) == []
    assert passed(hot, rules=rules, overdue=True) == ["b"]
    assert passed([*hot, node("d", 0.6)], rules=rules, overdue=True) == ["d"]


@pytest.mark.parametrize(
    ("fields", "projected"),
    [
        ({"bound": NOW - 1}, 0.5),
        ({"bound": NOW - 599}, 0.5),
        ({"bound": NOW - 601}, 0.3),
        ({"started": NOW + 5}, 0.5),
        ({"started": NOW - 75}, 0.45),
        ({"started": NOW - 300}, 0.3),
        ({"bound": NOW, "finished": True}, 0.3),
    ],
)
def test_a_pod_in_flight_fades_with_the_readings_time(fields, projected):
    view = LoadView.of(POLICY, [node("a", 0.3)], [sized(cpu=2, node="a", **fields)], NOW)
    assert view.loads["a"].metrics["cpu"].projected == pytest.approx(projected)


def test_the_clock_alone_does_not_fade_a_started_pod():
    assert passed([node("a", 0.6)], pods=[sized("new", cpu=2, node="a", started=NOW)], now=NOW + 299) == []


def test_a_pod_without_requests_counts_100m_and_200mi():
    metrics = LoadView.of(POLICY, [node("a", 0, 0)], [pod(node="a", bound=NOW)], NOW).loads["a"].metrics
    assert (metrics["cpu"].expected, metrics["memory"].expected) == pytest.approx((0.01, 200 * 2**20 / (100 * GI)))


def test_a_provisional_place_moves_to_the_truth_or_lapses():
    view, first = LoadView.of(POLICY, [node("a", 0.6), node("b", 0.6)], (), NOW), sized("first", cpu=2)
    view.hold(first, "a", NOW)
    assert list(decide(view, pod(), ["a", "b"], NOW).offered) == ["b"]
    assert list(decide(view, pod(), ["a", "b"], NOW + 31).offered) == ["a", "b"]
    view.hold(first, "a", NOW + 31)
    assert list(decide(view, pod(), ["a", "b"], NOW + 31).offered) == ["a", "b"]
    view.release(first, NOW + 31)
    assert list(decide(view, first, ["a", "b"], NOW + 31).offered) == ["a", "b"]
    view.hold(first, "a", NOW + 31)
    view.set_pod(sized("first", cpu=2, node="b", bound=NOW), NOW + 32)
    view.hold(first, "a", NOW + 32)
    assert list(decide(view, pod(), ["a", "b"], NOW + 32).offered) == ["a"]


def test_old_pods_are_forgotten_even_on_unknown_nodes():
    pods = [pod("old", node="a", started=NOW - 9999), pod("new", node="gone", started=NOW)]
    view = LoadView.of(POLICY, [node("a", 0.1)], pods, NOW)
    assert view.pods_tracked == 1
    view.advance(NOW + 601)
    assert view.pods_tracked == 0


def test_max_wait_measures_load_against_each_nodes_own_threshold():
    pools = [{"name": "batch", "nodeSelector": {"batch": True}, "thresholds": {"cpu": "90%"}}]
    rules = policy(maxWait="1m", pools=pools)
    assert passed([node("a", 0.8), node("b", 0.92, labels={"batch": "true"})], rules=rules, overdue=True) == ["b"]
    assert passed([node("a", 0.8, 0.1), node("b", 0.1, 0.86)], rules=rules, overdue=True) == ["b"]


@given(st.lists(st.floats(0, 5000), min_size=2, max_size=2).map(sorted))
def test_a_higher_load_never_gives_a_milder_verdict(loads):
    def is_refused(load):
        write = plan_write(POLICY, node("a"), {"cpu": Reading(min(load, MAX_SHARE), NOW)}, now=NOW)
        return not passed([replace(node("a"), annotations=write.annotations)])

    assert [is_refused(load) for load in loads] == [float(f"{load:.15g}") > 0.7 for load in loads]


def test_a_release_reads_only_its_own_annotations():
    nodes = [node("a", 0.9), node("b", 0.1, others={"trial/cpu": 0.9})]
    assert (passed(nodes), passed(nodes, rules=policy(name="trial"))) == (["b"], ["a"])
