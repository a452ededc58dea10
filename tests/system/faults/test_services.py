import signal
import time

import pytest

from loadgate_lab.presets import quick_policy
from loadgate_lab.processes import local_session, wait_for
from tests.support.faults import with_clock
from tests.support.live import Stack, loadgate, on, place, reading, refused, rewrite, wait_for_reading, words
from tests.support.recovery import assert_recovered


def leads(service):
    return service.metric("loadgate_annotator_leader") == 1


def test_the_extender_is_frozen_and_then_killed(lab, arrivals):
    stack = Stack(lab, quick_policy(), a=0.9, b=0.2)
    arrivals_before, process = place(lab, "before", 2), stack.extender.process
    assert arrivals_before == ["b", "b"]
    process.send(signal.SIGSTOP)
    assert place(lab, "frozen", 2, **on("a")) == ["a", "a"]
    arrivals()
    process.send(signal.SIGCONT)
    assert_recovered(lab, stack.extender)
    process.stop()
    assert place(lab, "dead", 2, **on("b")) == ["b", "b"]
    process.start()
    process.wait_until_serving(f"{stack.extender.url}/readyz")
    assert_recovered(lab, stack.extender)


def test_leadership_passes_on_sigterm_and_on_death(lab, arrivals):
    stack = Stack(lab, quick_policy(), "--leader-elect", a=0.9, b=0.2)
    arrivals()
    first, second = stack.annotator, lab.start_service("annotator", *stack.flags)
    wait_for_reading(lab, "a", 0.9, since=time.time() + 2)
    assert leads(first) and not leads(second)
    assert second.metric("loadgate_queries_total") == second.metric("loadgate_node_patches_total") == 0

    first.process.stop(signal.SIGTERM)
    wait_for("a handover, well before the lease could run out", lambda: leads(second), 8)
    third = lab.start_service("annotator", *stack.flags)
    second.process.stop()
    wait_for("a takeover", lambda: leads(third), 20)
    assert_recovered(lab, stack.extender)


def test_a_leader_that_thaws_after_its_lease_writes_nothing(lab, arrivals):
    stack = Stack(lab, quick_policy(max_age="2m"), "--leader-elect", "--patch-rate=1", a=0.9, b=0.2, c=0.1, d=0.1)
    arrivals()
    old, new = stack.annotator, lab.start_service("annotator", *stack.flags, "--patch-rate=100")
    # Frozen with readings in hand and patches waiting for the rate limit.
    for name in "cd":
        lab.exporter.machines[name].cpu = 0.6
    wait_for("writes to be under way", lambda: reading(lab, "c").value > 0.15 or reading(lab, "d").value > 0.15)
    old.process.send(signal.SIGSTOP)
    wait_for("a takeover", lambda: leads(new), 20)
    assert_recovered(lab, stack.extender)
    before = {name: reading(lab, name).time for name in "abcd"}
    old.process.send(signal.SIGCONT)
    wait_for("the old leader to stand down", lambda: "no longer leading" in old.process.log())
    written = old.metric("loadgate_node_patches_total", result="success")
    assert all(reading(lab, name).time >= time for name, time in before.items())
    assert_recovered(lab, stack.extender)
    assert old.metric("loadgate_node_patches_total", result="success") == written and not leads(old)


def test_a_wrong_clock_is_visible_and_blocks_no_pod(lab, arrivals):
    stack = Stack(lab, quick_policy(), a=0.9, b=0.2)
    arrivals()
    stack.annotator.process.stop()
    for offset, state, said in ((-300, "stale", "behind"), (300, "future", "ahead of")):
        annotator = lab.start_service("annotator", *stack.flags, command=with_clock(offset))
        wait_for(state, lambda s=state: stack.extender.metric("loadgate_readings", metric="cpu", state=s) == 2)
        wait_for("a skewed write", lambda o=offset: all(abs(reading(lab, n).time - time.time() - o) < 30 for n in "ab"))
        assert not refused(stack.extender, "a")
        for name in ("loadgate_apiserver_clock_skew_seconds", "loadgate_prometheus_clock_skew_seconds"):
            assert annotator.metric(name) == pytest.approx(offset, abs=5)
        screen = words(loadgate("top", "--policy", stack.policy_file, lab=lab).stdout)
        assert f"the annotator's clock is about 5m {said}" in screen
        annotator.process.stop()
    lab.start_service("annotator", *stack.flags)
    assert_recovered(lab, stack.extender)
    for offset in (-300, 300):
        extender = lab.start_service("extender", "--policy", stack.policy_file, command=with_clock(offset))
        assert not refused(extender, "a", "b")
        assert extender.metric("loadgate_apiserver_clock_skew_seconds") == pytest.approx(offset, abs=5)
    screen = words(loadgate("top", "--policy", stack.policy_file, lab=lab, command=with_clock(300)).stdout)
    assert "this machine's clock is about 5m ahead" in screen and "1 hot" in screen


def test_200_policy_edits_in_a_row(lab, arrivals):
    stack = Stack(lab, quick_policy(), a=0.9, b=0.2)
    arrivals()
    for edit in range(200):
        policy = quick_policy()
        policy["metrics"][f"extra-{edit}"] = policy["metrics"]["memory"]
        rewrite(stack.policy_file, "metrics: [" if edit % 7 == 3 else policy)
        if edit % 25 == 24 and edit % 7 != 3:
            wait_for_reading(lab, "a", 0.3, f"extra-{edit}")
    rewrite(stack.policy_file, quick_policy())
    assert_recovered(lab, stack.extender)
    assert all(set(node.annotations) - {"waiting-pods"} == {"cpu", "memory"} for node in lab.nodes().values())
    for service in (stack.annotator, stack.extender):
        assert "extra-" not in local_session().get(f"{service.url}/metrics").text
