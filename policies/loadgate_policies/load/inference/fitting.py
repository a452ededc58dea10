"""The arithmetic of inference: a robust fit of readings to pods.

A node's load is taken to be a base that all nodes share, plus its pods' guesses, each times its workload's factor.
Load that no pod causes goes into the base if it is everywhere. Elsewhere it is an outlier, which counts for little.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# How far a reading usually is from the sum of its pods, as a share of the node.
NOISE = 0.04
# How far a factor usually is from 1. Further needs evidence, but is not ruled out.
FACTOR_SPREAD = 2.0
# Where the base and the pods would explain readings equally well, this decides: pods that request a tenth of every
# node are believed to cause its load, and smaller ones are not.
BASE_COST = 5.0
# No factor falls faster than this in a step, which keeps it away from 0, where the anchor has no bound.
_SHRINK = 0.8
_STEPS = 120


class Fit(NamedTuple):
    factors: NDArray[np.float64]  # by workload: its use over its guess
    telling: NDArray[np.bool_]  # by workload: the readings say more about it than its request does


def share_out(
    loads: NDArray[np.float64], node: NDArray[np.int64], workload: NDArray[np.int64], share: NDArray[np.float64]
) -> Fit:
    """`loads` is by node. The rest are by pod: its node, its workload, and the share of the load that its guess is.

    This is gradient descent with momentum, from the guesses. Each step is scaled so that it cannot overshoot.
    """

    def by_node(values: NDArray[np.float64]) -> NDArray[Any]:
        return np.bincount(node, values, len(loads))

    def by_workload(values: NDArray[np.float64]) -> NDArray[Any]:
        return np.bincount(workload, values)

    guessed = by_node(share)
    base = max(0.0, float(np.quantile(loads - guessed, 0.25)))
    factors = previous = np.ones(workload.max() + 1)
    for step in range(_STEPS):
        # Look ahead along the last step. Then refit the base, and move each factor as its nodes and its anchor pull.
        ahead = np.maximum(_SHRINK * factors, factors + step / (step + 3) * (factors - previous))
        left = loads - by_node(share * ahead[workload])
        trust = _trust(left - base)
        base = max(0.0, float((trust @ left - BASE_COST) / trust.sum()))
        anchor = _anchor(ahead)
        pull = by_workload(share * (trust * (left - base))[node]) - anchor * (ahead - 1)
        stiffness = by_workload(share * (trust * guessed)[node]) + anchor * np.maximum(1, 2 / ahead - 1)
        factors, previous = np.maximum(_SHRINK * ahead, ahead + pull / stiffness), factors
    # A workload's pods on one node rise and fall together.
    pairs, pair = np.unique(workload * len(loads) + node, return_inverse=True)
    evidence = np.bincount(pairs // len(loads), np.bincount(pair, share) ** 2 * trust[pairs % len(loads)])
    return Fit(factors, evidence > _anchor(np.ones(1)))


def _trust(excess: NDArray[np.float64]) -> NDArray[np.float64]:
    """A node may well have more load than its pods explain, but not less."""
    trust: NDArray[np.float64] = 1 / (NOISE**2 + np.maximum(excess, 0) ** 2)
    return trust


def _anchor(factors: NDArray[np.float64]) -> NDArray[np.float64]:
    """How firmly each factor is drawn to 1. A pod that is taken for nothing would pile up, so that needs most proof."""
    below, above = np.minimum(factors, 1), np.maximum(factors - 1, 0)
    anchor: NDArray[np.float64] = 2 / ((FACTOR_SPREAD * below) ** 2 + above**2)
    return anchor
