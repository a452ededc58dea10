"""Whether our scheduler is running, by its Lease. This machine's clock plays no part."""

import math
import time
from datetime import datetime
from typing import NamedTuple

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.decoding.wire import Wire
from loadgate_policies.placement.routing import Liveness

POLL_SECONDS = 1
_TIMEOUT = 3.0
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
