"""Classes, a ceiling and a metric for some nodes, from Prometheus to the real scheduler and the reports."""

import pytest

from loadgate_lab import manifests
from loadgate_lab.presets import quick_policy
from tests.support.live import Stack, loadgate, on, place, refuse, report, wait_for_reading, words

WEB = {"labels": {"tier": "web"}}


@pytest.fixture(scope="module")
def stack(control_plane):
    lab = control_plane
    policy = quick_policy(
        max_age="1m", classes=[{"name": "web", "podSelector": WEB["labels"], "thresholds": {"cpu": "50%"}}]
    )
    policy["metrics"]["memory"]["ceiling"] = "90%"
    policy["metrics"]["gpu"] = {"query": "gpu_busy", "nodeSelector": {"kubernetes.io/hostname": "warm"}, "period": "1s"}
    policy["metrics"]["none"] = {"query": "absent_series", "nodeSelector": {"pool": "empty"}}
    lab.exporter.extra = 'gpu_busy{node="warm"} 0.5\ngpu_busy{node="cool"} 0.5\n'
    stack = Stack(lab, policy, warm=0.6, cool=0.2)
    wait_for_reading(lab, "warm", 0.5, "gpu")
    return stack


@pytest.fixture
def given(stack):
    return "--policy", stack.policy_file


def test_top_and_check_show_the_class_and_the_metric_of_some_nodes(lab, stack, given):
    top = report("top", *given, lab=lab)
    assert not top["warnings"] and "gpu" not in lab.nodes()["cool"].annotations
    assert [(n["name"], n["verdict"], n["hotFor"], "gpu" in n["metrics"]) for n in top["nodes"]] == [
        ("warm", "ok", ["web"], True),
        ("cool", "ok", [], False),
    ]
    assert "hot for web" in words(loadgate("top", *given, lab=lab, env={"COLUMNS": "120"}).stdout)
    preview = report("check", *given, "--prometheus-url", stack.prometheus.url, lab=lab)["preview"]
    (gpu,) = (each for each in preview["metrics"] if each["name"] == "gpu")
    assert (gpu["nodes"], gpu["missingNodes"], gpu["findings"], preview["refusedByClass"]) == (1, [], [], {"web": 1})
    assert "class web (labels tier=web): cpu 50%" in words(loadgate("check", *given).stdout)


def test_a_node_outside_a_metrics_selector_is_not_reported_as_missing(lab, stack):
    assert stack.extender.metric("loadgate_readings", metric="gpu") == 1
    assert stack.annotator.metric("loadgate_query_nodes", metric="gpu", match="missing") == 0
    assert not any(
        "have no series" in line and "metric=none" in line for line in stack.annotator.process.log().split("\n")
    )
    loadgate("annotator", "--once", *stack.flags, lab=lab)


def test_a_class_has_its_own_threshold(lab, given):
    refuse(lab, "strict", metadata=WEB, **on("warm"))
    assert place(lab, "plain", **on("warm")) == ["warm"]
    explained = report("explain", "strict", *given, lab=lab)
    assert (explained["class"], explained["nodes"][0]["metrics"]["cpu"]["threshold"]) == ("web", 0.5)


def test_the_scheduler_and_capacity_agree_on_a_ceiling(lab, given):
    # 30% of cool's memory is in use, so one replica of 20 GiB fits under the ceiling where three would by requests.
    large = {"memory": "20Gi", "metadata": WEB}
    counted = report("capacity", lab.write("pod.yaml", manifests.pod("large", **large)), *given, lab=lab)
    assert (counted["replicas"], counted["clusters"][0]["class"]) == (1, "web")
    assert place(lab, "large", **large) == ["cool"]
    refuse(lab, "another", saying="memory would pass its ceiling", **large, **on("cool"))
    assert "which maxWait never overrides" in report("explain", "another", *given, lab=lab)["conclusion"]
