import pytest

from loadgate_policies.model.pods import Pod
from loadgate_policies.routing import Liveness, Routing

DEFAULT, OURS = "default-scheduler", "loadgate"
ON, OFF = {"loadgate.io/routing": "enabled"}, {"loadgate.io/routing": "disabled"}


def gets(liveness=Liveness.LIVE, scope="labelled", namespace_labels=ON, **fields):
    pod = Pod("", **{"namespace": "shop"} | fields)
    routing = Routing(OURS, scope)
    return routing.new_scheduler(routing.route(pod, namespace_labels, liveness))


@pytest.mark.parametrize(
    ("scheduler", "live", "dead", "unknown"),
    [(DEFAULT, OURS, None, None), (OURS, None, DEFAULT, None), ("x", *[None] * 3)],
)
def test_by_the_lease(scheduler, live, dead, unknown):
    assert [gets(liveness, scheduler=scheduler) for liveness in Liveness] == [live, dead, unknown]


@pytest.mark.parametrize(
    ("namespace", "pod", "labelled", "every"),
    [
        ({}, {}, False, True),
        (ON, {}, True, True),
        (OFF, {}, False, False),
        (ON, OFF, False, False),
        (OFF, ON, True, True),
        (ON, {"loadgate.io/routing": "true"}, True, True),
        ({"loadgate.io/routing": "true"}, {}, False, True),
        (None, {}, False, False),
        (None, ON, True, True),
    ],
)
def test_by_labels(namespace, pod, labelled, every):
    routed = [gets(scope=scope, namespace_labels=namespace, labels=pod) == OURS for scope in ("labelled", "all")]
    assert routed == [labelled, every]
    assert gets(Liveness.DEAD, namespace_labels=namespace, labels=pod, scheduler=OURS) == DEFAULT


@pytest.mark.parametrize(
    "fields",
    [
        {"node": "a"},
        {"of_daemon_set": True},
        {"namespace": "kube-system"},
        {"labels": ON | {"app.kubernetes.io/name": "loadgate"}},
    ],
)
def test_pods_that_are_never_changed(fields):
    assert gets(**fields) is None and gets(Liveness.DEAD, scheduler=OURS, **fields) is None
