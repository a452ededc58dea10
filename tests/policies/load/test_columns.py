"""The array of nodes follows a view through any changes."""

import random
from collections import Counter

import numpy as np
import pytest

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.nodes import ZONE_LABEL
from tests.support.pure import NOW, node, pod, policy

NAMES = tuple(f"n{index}" for index in range(12))


def change_something(view, chance):
    name, replica = chance.choice(NAMES), f"web-{chance.randrange(20)}"
    match chance.randrange(4):
        case 0:
            labels = {ZONE_LABEL: chance.choice("abc")}
            view.set_node(node(name, chance.random(), cores=chance.choice((4, 8)), labels=labels), NOW)
        case 1:
            view.drop_node(name)
        case 2:
            view.set_pod(pod(replica, 1, of="web", node=name), NOW)
        case 3:
            view.forget_pod(pod(replica, of="web"), NOW)


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_the_view_while_nodes_and_pods_come_and_go(seed):
    chance, view = random.Random(seed), LoadView(policy())
    for _ in range(200):
        change_something(view, chance)
        siblings = view.pods.siblings_by_node(pod(of="web"))
        known = {name: count for name, count in siblings.items() if name in view.loads}
        domains, candidates = view.columns.domains(NAMES, siblings), view.columns.of(NAMES)
        assert domains.pods.tolist() == [known.get(name, 0) for name in NAMES]
        by_zone = Counter(view.zones.of[name] for name in Counter(known).elements())
        for index, name in enumerate(NAMES):
            if load := view.loads.get(name):
                assert domains.pods_by_zone[domains.zones[index]] == by_zone[load.node.zone]
                assert candidates.expected["cpu"][index] == load.metrics["cpu"].expected
                assert candidates.requested["cpu"][index] == known.get(name, 0) / load.node.allocatable.cpu
            else:
                assert np.isnan(candidates.loads["cpu"][index])
