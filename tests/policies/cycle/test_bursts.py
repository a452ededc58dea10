"""In a burst on a big cluster, the filter chooses the node by itself."""

import random
from dataclasses import replace

import pytest

from loadgate_lab import manifests
from tests.support.preferences import MARKED, prefers_nodes
from tests.support.pure import node, policy
from tests.support.scheduler import Scheduler

LOADS = [random.Random(n).uniform(0.2, 0.8) for n in range(1000)]
NODES = [node(f"n{n}", load, 0.3) for n, load in enumerate(LOADS)]
SAMPLE = [f"n{n}" for n in range(100, 200)]
COOL = [f"n{n}" for n in range(100, 200) if LOADS[n] <= 0.7]
COOLEST = f"n{min(range(100, 200), key=LOADS.__getitem__)}"

HARD = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": []}}


def in_burst(nodes=NODES, rules=None):
    scheduler = Scheduler(nodes, rules)
    scheduler.prioritize("previous", ["n0", "n1"])
    return scheduler


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"affinity": {"nodeAffinity": HARD, "podAffinity": None}},
        {"affinity": prefers_nodes(nowhere=1)},
        {"volumes": [{"name": "v", "configMap": {"name": "c"}}]},
    ],
)
def test_it_gets_the_best_node_alone_and_counts_there(spec):
    scheduler = in_burst()
    assert scheduler.filter(names=SAMPLE, **spec) == [COOLEST]
    assert scheduler.view.loads[COOLEST].pods_in_flight == 1


def test_a_shortlist_is_no_slower():
    scheduler = in_burst(rules=policy(scoring={"shortlist": 16}))
    assert scheduler.filter(names=SAMPLE) == [COOLEST]
    assert len(scheduler.filter("retried", SAMPLE, refused="0/1000 nodes are available")) == 16


def test_that_is_the_node_that_the_scores_would_put_first():
    chosen, scored, chance = in_burst(), in_burst(), random.Random(0)
    for n in range(60):
        options = {"cpu": chance.choice(["100m", "2"]), "metadata": {"name": f"p{n}", **manifests.replica_of("web")}}
        scored.now += 0.03
        passed = scored.filter(names=SAMPLE, **options)
        scores = scored.prioritize(names=passed, **options)
        (alone,) = chosen.filter(names=SAMPLE, **options)
        assert len(passed) > 1 and scores[alone] == max(scores.values())


@pytest.mark.parametrize(
    "options",
    [
        {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]},
        {"volumes": [{"name": "v", "ephemeral": {}}]},
        {"resourceClaims": [{"name": "gpu"}]},
        {"containers": [{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]},
        {"refused": "0/1000 nodes are available"},
    ],
)
def test_a_pod_that_another_extender_may_turn_down_keeps_every_node(options):
    assert in_burst().filter(names=SAMPLE, **options) == COOL


def test_the_scheduler_chooses_outside_a_burst():
    assert Scheduler(NODES).filter(names=SAMPLE) == COOL
    assert in_burst().filter("previous", SAMPLE) == COOL
    scheduler = in_burst()
    scheduler.now += 0.03
    assert scheduler.filter(names=SAMPLE) == COOL


def test_the_scheduler_chooses_on_a_smaller_cluster_or_with_other_settings():
    assert in_burst(NODES[:999]).filter(names=SAMPLE) == COOL
    assert in_burst(rules=policy(scoring={"shortlist": 100})).filter(names=SAMPLE) == COOL
    assert in_burst(rules=policy(exempt={"namespaces": ["default"]})).filter(names=SAMPLE) == SAMPLE


def test_the_choice_avoids_a_node_that_an_autoscaler_has_marked():
    scheduler = in_burst()
    scheduler.set_node(replace(scheduler.view.loads[COOLEST].node, taints=(MARKED,)))
    assert scheduler.filter(names=SAMPLE) == [sorted(COOL, key=lambda name: LOADS[int(name[1:])])[1]]


def test_the_scheduler_chooses_when_no_load_is_known():
    assert in_burst(NODES[:2] + [node(each.name) for each in NODES[2:]]).filter(names=SAMPLE) == SAMPLE
