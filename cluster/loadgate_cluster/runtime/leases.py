"""One writer at a time, by a Lease.

The `kubernetes` library's election has no timeouts, never releases, and lets a leader work on after losing.
No wall clocks are compared here: a lease has run out when we have watched it stand still for its duration.
"""

import math
import socket
import threading
import time
import uuid
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.objects import Wire
from loadgate_policies.routing import Liveness

LEASE_SECONDS = 15
# A leader that cannot renew stops writing this long after its last renewal, well before anyone takes over.
RENEW_DEADLINE = 10.0
_RENEW_EVERY = 2.0
_TIMEOUT = 3.0


class Election:
    def __init__(self, cluster: Cluster, namespace: str, name: str) -> None:
        self._cluster, self._name = cluster, name
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._lock = threading.Lock()
        self._renewed = -math.inf
        self._observed: tuple[object, float] = None, 0.0
        self._held_at = time.monotonic()  # when anyone was last known to lead
        self._resigned = False

    def leading(self) -> bool:
        return time.monotonic() - self._renewed < RENEW_DEADLINE

    def vacant(self) -> bool:
        """Nobody has been seen to lead for longer than a takeover takes, as when we may not use the Lease."""
        return time.monotonic() - max(self._held_at, self._renewed) > LEASE_SECONDS + RENEW_DEADLINE

    def another_leads(self) -> bool:
        """Watches the Lease until someone renews it, or it has run out."""
        deadline, first = time.monotonic() + LEASE_SECONDS, self._read()
        while first and first["spec"].get("holderIdentity") and time.monotonic() < deadline:
            time.sleep(0.5)
            if (lease := self._read()) != first:
                return bool(lease and lease["spec"].get("holderIdentity"))
        return False

    def step(self) -> None:
        with self._lock:
            began = time.monotonic()
            if self._resigned or began - self._renewed < _RENEW_EVERY:
                return
            try:
                self._renewed = began if self._claim() else -math.inf
            except ApiError as error:
                if error.status != 409:
                    logs.recurring("cannot renew or take the lease", lease=self._name, error=error)

    def resign(self) -> None:
        """Stop writing, then hand over at once."""
        self._resigned = True
        with self._lock:
            was_leading, self._renewed = self.leading(), -math.inf
            try:
                if was_leading and (lease := self._read()) and lease["spec"].get("holderIdentity") == self._identity:
                    lease["spec"]["holderIdentity"] = ""
                    self._cluster.request("PUT", f"{self._leases}/{self._name}", lease, timeout=_TIMEOUT)
            except ApiError as error:
                logs.warning("cannot release the lease", lease=self._name, error=error)

    def _read(self) -> Any:
        try:
            return self._cluster.json("GET", f"{self._leases}/{self._name}", timeout=_TIMEOUT)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _claim(self) -> bool:
        lease = self._read()
        spec = lease["spec"] if lease else {}
        holder = spec.get("holderIdentity")
        if (holder, spec.get("renewTime")) != self._observed[0]:
            self._observed = (holder, spec.get("renewTime")), time.monotonic()
            self._held_at = time.monotonic()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if holder != self._identity:
            if holder and time.monotonic() - self._observed[1] < spec.get("leaseDurationSeconds", LEASE_SECONDS):
                return False
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {"holderIdentity": self._identity, "renewTime": now, "leaseDurationSeconds": LEASE_SECONDS}
        if lease:
            self._cluster.request("PUT", f"{self._leases}/{self._name}", lease, timeout=_TIMEOUT)
        else:
            body = {"metadata": {"name": self._name}, "spec": spec}
            self._cluster.request("POST", self._leases, body, timeout=_TIMEOUT)
        return True


POLL_SECONDS = 1
_RENEWED_WITHIN = 2.7  # kube-scheduler and the annotator renew about every 2 s
# With no answer for this long, we no longer know.
_BLIND_AFTER = 6.0
# A leader that stops, as in every upgrade, gives the Lease up. A standby has this long to take it.
_HANDOVER = 8.0


class _Spec(Wire, frozen=True):
    holder_identity: str | None = None
    renew_time: datetime | None = None
    lease_duration_seconds: int | None = None


class _Lease(Wire, frozen=True):
    spec: _Spec = _Spec()


class _Look(NamedTuple):
    """Times are monotonic."""

    spec: _Spec
    taken: float
    expires: float


class SchedulerLease:
    def __init__(self, cluster: Cluster, name: str, namespace: str, lease: str) -> None:
        """`name` is the scheduler's."""
        self._cluster, self.name, self._lease = cluster, name, lease
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{lease}"
        self._look = _Look(_Spec(), -math.inf, -math.inf)
        self._said, self._changed = Liveness.UNKNOWN, time.monotonic()

    def liveness(self) -> Liveness:
        look = self._look
        if not self.is_in_sight() or (not look.spec.holder_identity and look.taken < look.expires):
            return Liveness.UNKNOWN
        return Liveness.LIVE if look.taken < look.expires else Liveness.DEAD

    def is_in_sight(self) -> bool:
        return time.monotonic() - self._look.taken <= _BLIND_AFTER

    def has_been(self, liveness: Liveness, seconds: float) -> bool:
        return self.liveness() is self._said is liveness and time.monotonic() - self._changed >= seconds

    @property
    def holder(self) -> str | None:
        return self._look.spec.holder_identity or None

    @property
    def was_held(self) -> bool:
        return self._look.spec != _Spec()

    def look_once(self) -> Liveness:
        """For a report. A Lease that only seems old, since its holder's clock is behind, is renewed as we watch."""
        self._note(self._read())
        if self.was_held and self.liveness() is Liveness.DEAD:
            time.sleep(_RENEWED_WITHIN)
            self._note(self._read())
        return self.liveness()

    def step(self) -> None:
        try:
            self._note(self._read())
        except ApiError as error:
            logs.recurring("cannot read the scheduler's Lease", lease=self._lease, error=error)
        if (liveness := self.liveness()) is not self._said:
            self._said, self._changed = liveness, time.monotonic()
            say = logs.info if liveness is Liveness.LIVE else logs.warning
            say("the scheduler's state changed", state=liveness.name.lower(), lease=self._lease)

    def _read(self) -> _Spec:
        try:
            return msgspec.json.decode(self._cluster.request("GET", self._path, timeout=_TIMEOUT), type=_Lease).spec
        except ApiError as error:
            if error.status == 404:
                return _Spec()
            raise

    def _note(self, spec: _Spec) -> None:
        last, now, duration = self._look, time.monotonic(), spec.lease_duration_seconds or 0
        if spec == last.spec:
            expires = last.expires
        elif not spec.renew_time:
            expires = -math.inf
        elif not spec.holder_identity:
            expires = min(last.expires, now + _HANDOVER)
        elif now - last.taken <= _BLIND_AFTER:
            expires = now + duration
        else:
            # We did not see it renewed, so its own time must do, against the API server's.
            expires = now + duration - max(0.0, self._cluster.now() - spec.renew_time.timestamp())
        self._look = _Look(spec, now, expires)
