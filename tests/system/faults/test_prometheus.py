import json
import signal
import time

import pytest

from loadgate_lab import manifests
from loadgate_lab.kubelet import Machine
from loadgate_lab.presets import quick_policy
from loadgate_lab.processes import wait_for
from tests.support.faults import gateway
from tests.support.live import Stack, add_machines, reading, refused, wait_for_reading
from tests.support.pure import policy_values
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


def test_readings_with_long_periods_return_within_a_minute_of_prometheus(lab, arrivals):
    add_machines(lab, a=0.2)
    lab.create([manifests.node("late")])
    lab.start_scheduler()
    arrivals()
    query = "1 - node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes"
    policy = lab.write("policy.yaml", policy_values(metrics={"memory": {"query": query, "period": "3h"}}))
    prometheus = lab.start_prometheus()
    prometheus.process.stop()
    annotator = lab.start_service("annotator", "--policy", policy, "--prometheus-url", prometheus.url)
    wait_for("a failure", lambda: annotator.metric("loadgate_queries_total", result="failure"))
    prometheus.process.start()
    wait_for_reading(lab, "a", 0.3, "memory", timeout=60)
    # A store that has just come back has not yet scraped everything.
    lab.exporter.machines["late"] = Machine(0.2)
    wait_for_reading(lab, "late", 0.3, "memory", timeout=60)
    assert annotator.metric("loadgate_queries_total") <= 7


def test_queries_that_forget_to_aggregate_cost_only_their_own_readings(lab, arrivals):
    policy = quick_policy()
    policy["metrics"] |= {f"raw-{n}": {"query": f"raw_{n}", "period": "10m"} for n in range(3)}
    stack = Stack(lab, quick_policy(), a=0.9, b=0.2)
    arrivals()
    series = b'{"metric":{"instance":"a"},"value":[1,"7"]}'

    def answer(request, forward):
        if "raw_" not in request.path:
            return forward()
        result = b",".join([series] * (600_000 if "raw_0" in request.path else 50_000))
        return 200, b'{"status":"success","data":{"resultType":"vector","result":[%s]}}' % result

    with gateway(stack.prometheus.url) as front:
        front.answer = answer
        stack.annotator.process.stop()
        file = lab.write("policy.yaml", policy)
        annotator = lab.start_service("annotator", "--policy", file, "--prometheus-url", front.url)
        for metric in ("raw-1", "raw-2"):
            wait_for_reading(lab, "a", 7, metric)
        wait_for("the refusal", lambda: "limit of 200,000 series" in annotator.process.log())
        assert_recovered(lab, stack.extender)
