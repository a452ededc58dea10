"""`loadgate status` and `report` on the installed chart, with no flag but the kubeconfig."""

import signal

import pytest

from loadgate_lab import manifests
from loadgate_lab.presets import quick_policy
from loadgate_lab.processes import wait_for
from tests.support.faults import with_clock
from tests.support.kubelet import start_deployments
from tests.support.live import (
    account,
    add_machines,
    events_about,
    loadgate,
    namespace_with,
    on,
    refuse,
    report,
    scheduler_for,
    wait_for_reading,
    words,
)
from tests.support.releases import install, restricted_namespace
from tests.support.sharing import cleaned_up


def problems(status):
    return " ".join(fault["problem"] for fault in status["faults"])


ONE = {"replicas": 1}


def run_with_a_waiting_pod(lab):
    """Install and start the chart, and return its values and its pods."""
    namespace, shop = restricted_namespace(lab, "status"), namespace_with(lab, "shop", "enabled")
    add_machines(lab, hot=0.9, cool=0.2)
    values = {"prometheus": {"url": lab.start_prometheus().url}, "policy": quick_policy(max_age="10s")}
    values |= {"annotator": ONE, "scheduler": ONE, "routing": ONE}
    install(lab, "4", namespace, values)
    named = manifests.deployment("named", 0, manifests.pod("", schedulerName="loadgate"))
    lab.cluster.request("POST", f"/apis/apps/v1/namespaces/{shop}/deployments", named)
    pods = start_deployments(lab, namespace)
    extender = pods["scheduler"][0].service("extender")
    wait_for_reading(lab, "hot", 0.9)
    wait_for("the extender to see the hot node", lambda: extender.metric("loadgate_nodes_refused"))
    wait_for("routing", lambda: scheduler_for(lab, shop) == "loadgate")
    refuse(lab, "picky", metadata={"namespace": shop}, **on("hot"))
    return values, pods


@pytest.fixture(scope="class")
def healthy(control_plane):
    with cleaned_up(control_plane) as lab:
        run_with_a_waiting_pod(lab)
        yield lab


class TestHealthy:
    def test_status_describes_the_installation(self, healthy):
        status = report("status", lab=healthy)
        assert (status["ok"], status["unchecked"], status["hotNodes"]) == (True, [], 1)
        assert [leader["live"] for leader in status["leaders"].values()] == [True, True]
        assert status["routing"] == {"scope": "labelled", "namespaces": ["shop"], "working": True}
        assert (status["waitingPods"], status["dependants"]) == (["shop/picky"], ["shop/Deployment/named"])
        assert status["readings"]["cpu"] == {"fresh": 2, "nodes": 2}
        assert status["schedulerVersion"] == status["apiServerVersion"].partition("+")[0].partition("-")[0]

    def test_a_wrong_clock_on_the_users_machine_is_no_fault(self, healthy):
        assert loadgate("status", lab=healthy, command=with_clock(600)).stdout.startswith("loadgate is working")

    def test_report_finds_the_installed_prometheus(self, healthy):
        assert report("report", "--since=2m", lab=healthy)["metrics"][0]["parts"][0]["nodes"] == 2

    def test_check_finds_it_too(self, healthy):
        assert report("check", lab=healthy)["preview"]["refusedNodes"] == 1

    def test_the_extender_may_record_its_events(self, healthy):
        assert wait_for("the Event", lambda: events_about(healthy, "picky", "WaitingForLoad"))

    def test_status_says_what_it_may_not_read(self, healthy):
        rules = [{"apiGroups": [""], "resources": ["nodes", "configmaps"], "verbs": ["list"]}]
        limited = healthy.kubeconfig_for({"token": account(healthy, "limited", rules)})
        screen = words(loadgate("status", "--kubeconfig", limited).stdout)
        assert 'cannot get resource "leases"' in screen and "No fault in what could be checked" in screen

    def test_nothing_is_routed_during_a_pause_and_that_is_no_fault(self, healthy):
        with cleaned_up(healthy):
            loadgate("pause", lab=healthy)
            assert report("status", lab=healthy)["routing"]["working"] is False
            screen = words(loadgate("status", lab=healthy).stdout)
        assert screen.startswith("loadgate is paused") and "Routing nothing is routed during the pause" in screen


def test_routing_does_not_work_while_the_scheduler_is_down_although_the_router_answers(lab):
    namespace = restricted_namespace(lab, "status")
    install(lab, "4", namespace, {"prometheus": {"url": "http://127.0.0.1:9"}, "routing": ONE})
    start_deployments(lab, namespace, "router")
    enabled = {"labels": {"loadgate.io/routing": "enabled"}}
    wait_for("the fall-back", lambda: scheduler_for(lab, "default", enabled, schedulerName="loadgate") != "loadgate")
    status = report("status", lab=lab, code=1)
    assert status["routing"]["working"] is False and "router" not in problems(status)
    screen = words(loadgate("status", lab=lab, code=1).stdout)
    assert screen.startswith("loadgate has 2 faults: No annotator leads")
    assert "Routing nothing is routed while the scheduler is down" in screen


def test_status_names_each_service_that_has_died_and_what_it_left(lab):
    values, pods = run_with_a_waiting_pod(lab)
    pods["router"][0].terminate(signal.SIGKILL)
    assert (
        problems(report("status", lab=lab, code=1)) == "The router does not answer, so no pod is routed or falls back."
    )
    pods["scheduler"][0].processes["extender"].stop(signal.SIGKILL)
    wait_for("the fault", lambda: "The extender is not running" in problems(report("status", lab=lab, code=1)), every=3)
    pods["scheduler"][0].terminate(signal.SIGKILL)
    # With no extender, the scheduler may have placed the pod that waited.
    lab.delete_pods("shop")
    lab.create([manifests.pod("picky", metadata={"namespace": "shop"}, schedulerName="loadgate")])
    pods["annotator"][0].terminate()
    wait_for(
        "explain to say so", lambda: "is not running" in report("explain", "picky", "-n", "shop", lab=lab)["conclusion"]
    )
    install(lab, "4", "status", values | {"scheduler": ONE | {"image": {"tag": "v1.99.0"}}})
    status = report("status", lab=lab, code=1)
    for problem in ("No annotator leads", "loadgate is not running", "is newer", "fresh reading", "1 in all"):
        assert problem in problems(status)
    assert (status["strandedPods"], status["waitingPods"]) == (["shop/picky"], [])


def test_status_points_to_the_logs_when_the_installed_policy_is_wrong(lab):
    values = {
        "prometheus": {"url": "http://127.0.0.1:9"},
        "policy": {"preset": "default", "scoring": {"sensitivity": 0}},
    }
    install(lab, "4", restricted_namespace(lab, "status"), values)
    screen = words(loadgate("status", lab=lab, code=1).stdout)
    assert "The installed policy is wrong" in screen and "kubectl -n status logs" in screen
