from loadgate_policies.load.pools import by_pool
from loadgate_policies.load.view import LoadView
from tests.support.pure import NOW, node, policy

GENERAL, FARGATE = {"karpenter.sh/nodepool": "general"}, {"eks.amazonaws.com/compute-type": "fargate"}


def test_a_pool_is_the_policys_or_else_the_providers_and_nodes_out_of_service_are_apart():
    rules = policy(pools=[{"name": "batch", "nodeSelector": {"for": "batch"}, "thresholds": {"cpu": "95%"}}])
    nodes = [
        node("batch", 0.9, labels=GENERAL | {"for": "batch"}),
        node("hot", 0.9, labels=GENERAL),
        node("silent", labels=GENERAL),
        node("cordoned", 0.0, labels=GENERAL, cordoned=True),
        node("dead", 0.0, labels=GENERAL, ready=False),
        node("serverless", labels=FARGATE),
    ]
    pools = by_pool(rules, LoadView.of(rules, nodes, (), NOW).loads.values())
    assert {name: dict(pool.nodes) for name, pool in pools.items()} == {
        "(none)": {"out_of_service": 1},
        "batch": {"ok": 1},
        "general": {"hot": 1, "unknown": 1, "out_of_service": 2},
    }
    assert pools["general"].loads == {"cpu": [0.9]}
