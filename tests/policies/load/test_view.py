from loadgate_policies.load.view import LoadView
from tests.support.pure import NOW, node, pod, policy, policy_values, sized


def cpu_of(view, name="a"):
    return view.loads[name].metrics["cpu"]


def test_pods_in_flight_add_up_and_are_counted():
    pods = [
        sized("x", cpu=1, node="a"),
        sized("y", cpu=2, node="a", bound=NOW),
        pod("z", cpu=4, node="a", started=NOW - 400),
    ]
    view = LoadView.of(policy(), [node("a", 0.1)], pods, NOW)
    view.hold(sized("held", cpu=0.5), "a", NOW)
    assert (cpu_of(view).projected, view.loads["a"].pods_in_flight) == (0.45, 3)


def test_a_place_that_moves_leaves_nothing_behind():
    view = LoadView.of(policy(), [node("a", 0.1), node("b", 0.1)], (), NOW)
    for name in "ab":
        view.hold(sized(cpu=1), name, NOW)
    assert (cpu_of(view, "a").projected, cpu_of(view, "b").projected, view.pods_tracked) == (0.1, 0.2, 1)


def test_a_pod_that_finishes_in_flight_drops_out():
    view = LoadView.of(policy(), [node("a", 0.1)], [sized(cpu=1, node="a", bound=NOW)], NOW)
    view.set_pod(sized(cpu=1, node="a", bound=NOW, finished=True), NOW)
    assert cpu_of(view).projected == 0.1


def test_an_impossible_share_is_unknown_and_another_unit_is_not():
    metrics = policy_values()["metrics"] | {"network": {"query": "q", "threshold": 1e9}}
    view = LoadView.of(policy(metrics=metrics), [node("a", 1001, others={"network": 2e9}), node("b", 1000)], (), NOW)
    assert (cpu_of(view).state, view.hot) == ("malformed", {"a": "network", "b": "cpu"})


def test_a_node_that_was_never_seen_can_be_dropped():
    view = LoadView.of(policy(), [node("a", 0.9)], (), NOW)
    view.drop_node("stranger")
    assert view.hot == {"a": "cpu"}


def test_steady_churn_keeps_only_the_pods_that_a_fresh_reading_could_show():
    view = LoadView.of(policy(), [node("a", 0.1)], (), NOW)
    span, kept = view.policy.flight_time, []
    step = span / 20
    for turn in range(100):
        now = NOW + turn * step
        # Every other pod is on a node that has been deleted.
        job = pod(f"job-{turn}", cpu=1, node="a" if turn % 2 else "gone", bound=now - 1, started=now - 1)
        view.set_pod(job, now)
        view.drop_pod(job, now)
        view.advance(now)
        kept.append(view.pods_tracked)
    assert set(kept[20:]) == {21}
    view.advance(now + span + 1)
    assert view.pods_tracked == 0 and not view.pods.staying()
