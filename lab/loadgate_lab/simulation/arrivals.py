"""Rollouts that hold a cluster near a mean load. They depend on the seed alone, never on a scheduler."""

from dataclasses import dataclass

import numpy as np

from loadgate_lab.simulation.trace import Floats, Trace
from loadgate_policies.errors import BadInput

NODE_SIZE = np.array([16.0, 64.0 * 2**30])
STEP = 15  # seconds
RAMP = 3600  # the cluster fills from empty over this long
WARM_UP = 4 * 3600  # and is measured once the first pods have all been replaced

REPLICAS = (10, 60)
SIZES = (1, 2, 4)  # cores, each with 4 GiB
LIFETIME = (1800, 4 * 3600)
REQUEST_SCATTER = 0.5  # σ of the logarithm of a factor whose mean is 1
# Like a quota: a rollout that would take the cluster's requests past this is not made. Without it, runs would
# measure a cluster that is too small rather than its scheduler.
QUOTA = 0.9
_MAX_PODS = 500_000


@dataclass(frozen=True)
class Arrivals:
    """One entry a pod, in order of arrival. Pairs are (cores, bytes)."""

    arrives: Floats
    leaves: Floats
    requests: Floats
    size: Floats
    # The pod replays rows [first, first + length) of `rows` in a loop, from its own offset.
    first: Floats
    length: Floats
    offset: Floats
    rows: Floats


def make_arrivals(trace: Trace, *, nodes: int, load: float, seconds: int, request_ratio: float, seed: int) -> Arrivals:
    """A rollout arrives whenever the mean use of those alive falls short. Its replicas share a series and requests."""
    random, firsts = np.random.default_rng(seed), np.cumsum([0, *map(len, trace)])
    means = [series.mean(axis=0) for series in trace]
    alive: list[tuple[float, float, Floats]] = []  # leaves, cores used, requests
    pods: list[tuple[float, ...]] = []
    most = min(REPLICAS[1], max(2, nodes))  # on a small cluster, one rollout must not be the whole load
    for now in range(0, seconds, STEP):
        alive = [rollout for rollout in alive if rollout[0] > now]
        wanted = load * nodes * NODE_SIZE[0] * min(1, now / RAMP)
        while sum(rollout[1] for rollout in alive) < wanted:
            index, cores = int(random.integers(len(trace))), random.choice(SIZES)
            replicas = int(random.integers(min(REPLICAS[0], most // 2), most + 1))
            size, leaves = NODE_SIZE * cores / NODE_SIZE[0], now + random.uniform(*LIFETIME)
            use, scatter = size * means[index], random.lognormal(-(REQUEST_SCATTER**2) / 2, REQUEST_SCATTER, 2)
            requests = np.clip(use * request_ratio * scatter, (0.01, 2**24), NODE_SIZE / 2)
            if (sum(rollout[2] for rollout in alive) + requests * replicas > QUOTA * nodes * NODE_SIZE).any():
                break
            alive.append((leaves, use[0] * replicas, requests * replicas))
            length = len(trace[index])
            pods += [
                (now, leaves, *requests, *size, firsts[index], length, int(random.integers(length)))
                for _ in range(replicas)
            ]
            if len(pods) > _MAX_PODS:
                raise BadInput(f"the run would take over {_MAX_PODS:,} pods; use fewer --nodes or --hours")
    if not pods:
        raise BadInput("no rollout fits the cluster's requests; lower --request-ratio or add --nodes")
    table = np.array(pods)
    return Arrivals(
        table[:, 0], table[:, 1], table[:, 2:4], table[:, 4:6], table[:, 6], table[:, 7], table[:, 8], np.vstack(trace)
    )
