import shutil
import signal

import pytest

from loadgate_lab import manifests
from loadgate_lab.lab import Lab
from loadgate_lab.presets import quick_policy
from loadgate_lab.processes import wait_for
from loadgate_scheduler.configuration import scheduler_configuration
from tests.support.faults import Wire
from tests.support.live import Stack, account, add_machines, readings, refused, token_of, wait_for_reading
from tests.support.recovery import assert_recovered

RULES = [{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list", "watch", "patch"]}]


def start(lab, kubeconfig):
    add_machines(lab, a=0.9, b=0.2)
    policy = lab.write("policy.yaml", quick_policy())
    url = lab.start_prometheus().url
    annotator = lab.start_service("annotator", "--policy", policy, "--prometheus-url", url, kubeconfig=kubeconfig)
    extender = lab.start_service("extender", "--policy", policy, kubeconfig=kubeconfig)
    lab.start_scheduler(scheduler_configuration(extender.url))
    wait_for_reading(lab, "a", 0.9)
    return annotator, extender


@pytest.fixture
def wire(lab):
    with Wire(int(lab.server.rpartition(":")[2])) as relay:
        relay.kubeconfig = lab.kubeconfig_for({"token": lab.token}, server=relay.url)
        yield relay


def test_the_api_server_restarts(lab, arrivals):
    stack = Stack(lab, quick_policy(), "--leader-elect", a=0.9, b=0.2)
    arrivals()
    lab.restart_apiserver()
    assert_recovered(lab, stack.extender)


def test_a_watch_gets_410_and_the_relist_forgets_what_went(lab, wire, arrivals):
    lab.create([manifests.node("gone", annotations=readings(cpu=0.9))])
    annotator, extender = start(lab, wire.kubeconfig)
    arrivals()
    wire.cut()
    lab.cluster.request("DELETE", "/api/v1/nodes/gone")
    # A restarted API server has no history from before its start.
    lab.restart_apiserver()
    wire.accepting = True
    for service in (annotator, extender):
        wait_for("a relist", lambda s=service: s.metric("loadgate_watch_lists_total", resource="nodes") >= 2)
    assert extender.metric("loadgate_nodes") == 2
    assert_recovered(lab, extender)


def test_a_watch_goes_silent(lab, wire, arrivals):
    _, extender = start(lab, wire.kubeconfig)
    arrivals()
    wire.silence()
    assert_recovered(lab, extender)
    assert extender.metric("loadgate_watch_errors_total", resource="nodes") >= 1


def test_a_token_is_rotated_and_a_right_withdrawn_and_restored(lab, wire, arrivals):
    token = lab.write("token", account(lab, "rotating", RULES))
    annotator, extender = start(lab, lab.kubeconfig_for({"tokenFile": str(token)}, server=wire.url))
    arrivals()

    # Re-creating the account voids its old token.
    accounts = "/api/v1/namespaces/default/serviceaccounts"
    lab.cluster.request("DELETE", f"{accounts}/rotating")
    lab.cluster.request("POST", accounts, {"metadata": {"name": "rotating"}})
    wait_for("the old token to fail", lambda: "refused our credentials" in annotator.process.log())
    wire.cut()
    token.write_text(token_of(lab, "default", "rotating"))
    wire.accepting = True
    assert_recovered(lab, extender)

    role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/rotating"
    lab.cluster.request("PATCH", role, {"rules": []})
    wait_for("the right to be named", lambda: 'cannot watch resource "nodes"' in extender.process.log())
    assert extender.metric("loadgate_watch_up", resource="nodes") == 0
    wait_for("readings to expire", lambda: not refused(extender, "a", "b"))
    lab.cluster.request("PATCH", role, {"rules": RULES})
    assert_recovered(lab, extender)


def test_after_a_restore_of_etcd_the_services_list_again():
    with Lab() as lab:

        def while_etcd_is_stopped(action):
            lab.apiserver.stop()
            lab.etcd.stop(signal.SIGTERM)
            action()
            lab.etcd.start()
            lab.restart_apiserver()

        backup = lab.processes.path("backup")
        lab.create([manifests.node("old", annotations=readings(cpu=0.9))])
        while_etcd_is_stopped(lambda: shutil.copytree(lab.etcd_data, backup))
        lab.cluster.request("DELETE", "/api/v1/nodes/old")
        lab.create(manifests.node(f"new-{n}") for n in range(300))
        extender = lab.start_service("extender")
        while_etcd_is_stopped(lambda: (shutil.rmtree(lab.etcd_data), backup.rename(lab.etcd_data)))
        wait_for("the old state", lambda: extender.metric("loadgate_nodes") == 1 and refused(extender, "old"))
