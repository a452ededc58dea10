import json
import signal
import time

import pytest

from loadgate_lab.host.processes import wait_for
from loadgate_lab.quick import quick_policy
from tests.support.faults import gateway
from tests.support.live import Stack, reading, refused, wait_for_reading
from tests.support.recovery import assert_recovered


def assert_expires(lab, stack, name="a"):
    wait_for("the reading to expire", lambda: time.time() - reading(lab, name).time > 6)
    assert reading(lab, name).value == pytest.approx(0.9, abs=0.01)
    assert not refused(stack.extender, name)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
def test_prometheus_goes_away(lab, arrivals, fault):
    stack = Stack(lab, quick_policy(max_age="5s"), a=0.9, b=0.2)
    arrivals()
    process = stack.prometheus.process
    process.send(fault)
    assert_expires(lab, stack)
    wait_for("a counted failure", lambda: stack.annotator.metric("loadgate_queries_total", result="failure"))
    if fault == signal.SIGKILL:
        process.stop()
        process.start()
    else:
        process.send(signal.SIGCONT)
    assert_recovered(lab, stack.extender)


def test_prometheus_answers_503_and_then_in_part(lab, arrivals):
    stack = Stack(lab, quick_policy(max_age="5s"), a=0.9, b=0.2)
    arrivals()

    def without_a(_, forward):
        answer = json.loads(forward()[1])
        answer["data"]["result"] = [one for one in answer["data"]["result"] if one["metric"]["instance"] != "a"]
        return 200, answer | {"warnings": ["a store is down"]}

    with gateway(stack.prometheus.url) as front:
        healthy, front.answer = front.answer, lambda *_: (503, b"overloaded")
        stack.annotator.process.stop()
        annotator = lab.start_service("annotator", "--policy", stack.policy_file, "--prometheus-url", front.url)
        assert_expires(lab, stack)
        front.answer = without_a
        wait_for_reading(lab, "b", 0.2, since=time.time())
        assert_expires(lab, stack)
        assert annotator.metric("loadgate_queries_total", result="partial") > 0
        assert "a store is down" in annotator.process.log()
        front.answer = healthy
        assert_recovered(lab, stack.extender)
