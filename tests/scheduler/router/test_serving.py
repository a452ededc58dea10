"""The real router, called by the real API server. The test renews the scheduler's Lease."""

import base64
import signal
import ssl
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from loadgate_cluster.api.client import WEBHOOKS
from loadgate_lab import manifests
from loadgate_lab.processes import local_session, wait_for
from loadgate_scheduler.router.certificates import Identity, issue
from tests.support.faults import with_clock
from tests.support.live import namespace_with, scheduler_for
from tests.support.secured import served_certificate

DEFAULT, OURS = "default-scheduler", "loadgate"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases/loadgate-scheduler"
SECRET = "/api/v1/namespaces/default/secrets/loadgate-router"
HOST = "loadgate-router.default.svc"


@pytest.fixture(scope="module", autouse=True)
def shop(control_plane):
    namespace_with(control_plane, "shop", "enabled")


@pytest.fixture(autouse=True)
def no_leftovers(lab):
    yield
    lab.cluster.request("DELETE", WEBHOOKS)
    lab.cluster.request("DELETE", SECRET.rpartition("/")[0])


def renew(lab, offset=0, seconds=4, holder="test"):
    moment = (datetime.now(UTC) + timedelta(seconds=offset)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": moment}
    metadata = {"name": "loadgate-scheduler"}
    lab.cluster.apply(
        LEASE, {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
    )


@contextmanager
def renewing(lab, offset):
    stop = threading.Event()

    def keep_on():
        while not stop.wait(0.5):
            renew(lab, offset)

    threading.Thread(target=keep_on, daemon=True).start()
    yield
    stop.set()


def start(lab, *flags, **options):
    router, url = lab.start_router("--webhook-name=router", *flags, **options)
    configuration = manifests.webhook("router", url)
    del configuration["webhooks"][0]["matchConditions"]
    lab.cluster.request("POST", WEBHOOKS, configuration)
    return router, url


def wait_until_routed(lab):
    wait_for("pods to be routed", lambda: scheduler_for(lab, "shop") == OURS, 30)


@pytest.mark.parametrize(("ours", "schedulers"), [(600, 0), (-600, 0), (0, -600), (0, 600)])
def test_no_wrong_clock_flips_the_verdict(lab, ours, schedulers):
    renew(lab, -60)
    start(lab, command=with_clock(ours))
    wait_for("the fallback", lambda: scheduler_for(lab, "shop", schedulerName=OURS) == DEFAULT, 30)
    with renewing(lab, schedulers):
        wait_until_routed(lab)
        assert scheduler_for(lab, "shop", schedulerName=OURS) == OURS
    wait_for("the fallback", lambda: scheduler_for(lab, "shop", schedulerName=OURS) == DEFAULT, 30)
    assert scheduler_for(lab, "shop") == DEFAULT


def test_a_handover_changes_no_pod_and_a_lease_that_nobody_takes_is_dead(lab):
    renew(lab, seconds=3600)
    router, _ = start(lab)
    wait_until_routed(lab)
    renew(lab, seconds=1, holder="")
    wait_for("the router to notice", lambda: scheduler_for(lab, "shop") == DEFAULT)
    assert scheduler_for(lab, "shop", schedulerName=OURS) == OURS and local_session().get(f"{router.url}/readyz").ok
    wait_for("the fallback", lambda: scheduler_for(lab, "shop", schedulerName=OURS) == DEFAULT, 30)


def test_a_hung_or_dead_router_blocks_no_pod_and_a_malformed_review_is_admitted(lab):
    renew(lab, seconds=3600)
    router, url = start(lab)
    wait_until_routed(lab)
    ca = lab.write("ca.crt", stored(lab).ca.decode())
    for body in (b"", b"[", b" " * 5 * 2**20):
        response = local_session(ca).post(url, data=body, timeout=10)
        assert response.status_code == 200 and response.json()["response"] == {"uid": "", "allowed": True}
    router.process.send(signal.SIGSTOP)
    assert scheduler_for(lab, "shop") == DEFAULT
    router.process.send(signal.SIGCONT)
    wait_until_routed(lab)
    router.process.stop()
    assert scheduler_for(lab, "shop") == DEFAULT


def stored(lab):
    data = lab.cluster.json("GET", SECRET).get("data", {})
    return Identity(*(base64.b64decode(data.get(key, "")) for key in ("tls.crt", "tls.key", "ca.crt")))


def test_replicas_share_a_certificate_and_renew_it_with_no_pod_missed(lab):
    renew(lab, seconds=3600)
    (router, url), (_, other) = start(lab), lab.start_router("--webhook-name=router")
    wait_until_routed(lab)

    def served_by_both():
        """The Secret is read once, so a renewal during a look cannot pass for an agreement."""
        assert scheduler_for(lab, "shop") == OURS
        identity = stored(lab)
        return identity if served_certificate(url) == served_certificate(other) == identity.cert.decode() else None

    wait_for("one certificate", served_by_both)
    # This certificate comes within 90 days of its end a few seconds from now.
    ending = issue(HOST, time.time(), timedelta(days=90, seconds=10))
    planted = dict(zip(("tls.crt", "tls.key", "ca.crt"), map(bytes.decode, ending), strict=True))
    lab.cluster.request("PATCH", SECRET, {"stringData": planted})
    wait_for("the planted one", lambda: served_by_both() == ending)
    wait_for("a renewal", lambda: served_by_both() not in (None, ending))
    wait_for("the metric", lambda: router.metric("loadgate_router_certificate_end_seconds") > time.time() + 360 * 86400)
    assert "PRIVATE" not in router.process.log()


def test_the_certificate_and_its_bundle_come_back_after_a_sync_that_replaces_objects(lab):
    renew(lab, seconds=3600)
    router, url = start(lab)
    wait_until_routed(lab)
    identity = stored(lab)
    lab.cluster.request("PATCH", SECRET, {"data": None})
    wait_for("the Secret to be filled again", lambda: stored(lab) == identity)
    lab.cluster.request("PATCH", f"{WEBHOOKS}/router", {"webhooks": manifests.webhook("router", url)["webhooks"]})
    wait_for("a CA bundle", lambda: "caBundle" in str(lab.cluster.json("GET", f"{WEBHOOKS}/router")))
    wait_until_routed(lab)
    assert "PRIVATE" not in router.process.log()


@pytest.mark.parametrize("with_ca", [True, False])
def test_the_users_certificate_is_trusted_and_followed(lab, tmp_path, with_ca):
    def mount(identity):
        for name, pem in list(zip(("tls.crt", "tls.key", "ca.crt"), identity, strict=True))[: 2 + with_ca]:
            (tmp_path / name).write_bytes(pem)

    renew(lab, seconds=3600)
    mount(issue(HOST, time.time()))
    router, url = start(lab, f"--tls-cert-file={tmp_path}/tls.crt", f"--tls-key-file={tmp_path}/tls.key")
    wait_until_routed(lab)
    (tmp_path / "tls.key").write_text("half a file")
    wait_for("a complaint", lambda: "cannot get the certificate" in router.process.log())
    assert ssl.PEM_HEADER in served_certificate(url)
    mount(renewed := issue(HOST, time.time()))
    wait_for("the new certificate", lambda: served_certificate(url) == renewed.cert.decode())
    wait_until_routed(lab)
    assert not lab.cluster.json("GET", SECRET.rpartition("/")[0])["items"]
