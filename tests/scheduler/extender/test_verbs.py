"""What the extender remembers from one request to the next."""

from loadgate_cluster.api.sizes import Shard
from loadgate_policies.sizes.learning import Learned
from tests.support.extender import Extender
from tests.support.pure import NOW, deployment, node, pod, policy, policy_values

# With a stranger among them no node is ever the only candidate, so asking holds no place.
ASK = ["a", "b", "stranger", "another"]


def refused(extender):
    return set(ASK) - set(extender.filter(names=ASK))


def test_a_deleted_node_is_no_longer_hot():
    hot = [node("a", 0.9), node("b", 0.9)]
    extender = Extender(hot)
    extender.delete_node(hot[0])
    assert refused(extender) == {"b"}
    extender.list_nodes([])
    assert refused(extender) == set()


def test_a_reload_judges_every_node_again():
    extender, stricter = Extender([node("a", 0.6), node("b", 0.2)]), policy_values()["metrics"]
    stricter["cpu"]["threshold"] = "50%"
    extender.cache.set_policy(policy(metrics=stricter))
    assert refused(extender) == {"a"}
    extender.cache.set_policy(policy(scoring={"strategy": "pack", "target": "65%"}))
    assert refused(extender) == set() and extender.prioritize() == {"a": 10, "b": 0}


def test_a_reading_expires_between_requests():
    extender = Extender([node("a", 0.9)])
    assert refused(extender) == {"a"}
    extender.now += 301
    assert refused(extender) == set()


def test_a_relist_keeps_provisional_places_and_forgets_pods_that_went():
    extender = Extender([node("a", 0.6), node("b", 0.65)])
    extender.list_pods([pod("bound", cpu=2, node="b", bound=NOW)])
    extender.prioritize("held", cpu="2")
    assert refused(extender) == {"a", "b"}
    extender.list_pods([])
    assert refused(extender) == {"a"}


def test_a_pod_that_asks_again_does_not_stand_in_its_own_way():
    extender = Extender([node("a", 0.6), node("b", 0.69)])
    first = extender.prioritize("web", cpu="3")
    assert first["a"] > first["b"] and extender.prioritize("web", cpu="3") == first
    assert refused(extender) == {"a"}
    assert extender.filter("web", cpu="3") == ["a", "b"]


def test_a_single_candidate_is_held_since_no_score_will_be_asked_for():
    extender = Extender([node("a", 0.6), node("b", 0.9)])
    assert extender.filter("web", cpu="2") == ["a"]
    assert refused(extender) == {"a", "b"}


def test_shadow_mode_holds_no_place():
    extender = Extender([node("a", 0.6)], policy(mode="shadow"))
    extender.filter("web", cpu="2")
    extender.prioritize("web", cpu="2")
    extender.cache.set_policy(policy())
    assert refused(extender) == set()


def test_the_filter_answers_with_the_shortlist_but_not_to_an_exempt_pod():
    extender = Extender([node("a", 0.5), node("b", 0.1), node("c", 0.3)], policy(scoring={"shortlist": 2}))
    assert extender.filter() == ["b", "c"]
    assert extender.filter(priority=2_000_000_000) == ["a", "b", "c"]


def test_a_half_filled_cache_and_a_failing_decision_both_let_the_pod_through(monkeypatch):
    extender = Extender([node("hot", 0.9)])
    extender.cache.nodes.synced.clear()
    assert extender.filter() == ["hot"]
    extender.cache.nodes.synced.set()
    assert extender.filter() == []
    monkeypatch.setattr(extender.cache.placement, "decide", None)
    assert extender.filter() == ["hot"]


OLD = {"started": NOW - 9999, "declared": {"cpu": 3}}


def test_a_relist_keeps_what_we_know_of_pods_that_left():
    extender, leaving = Extender([node("a", 0.9)]), pod("old", node="a", **OLD)
    extender.list_pods([leaving])
    extender.cache.pods.drop(leaving)
    extender.list_pods([])
    assert refused(extender) == set()


def test_a_pod_that_went_unseen_offsets_its_replacement_but_cools_no_node():
    extender = Extender([node("a", 0.9), node("b", 0.6)])
    extender.list_pods([pod(f"old-{name}", node=name, **OLD) for name in "ab"])
    extender.list_pods([pod("new", cpu=3, node="b", started=NOW)])
    assert refused(extender) == {"a"}


def test_pods_in_flight_are_sized_again_when_the_table_or_the_policy_changes():
    extender = Extender([node("a", 0.5)], policy(sizes={"cpu": "q"}))
    extender.list_pods([pod("new", cpu=1, node="a", bound=NOW, of="web")])
    extender.shards = [Shard("default", "loadgate-sizes-0", {deployment("web"): Learned({"cpu": 3}, NOW)})]
    assert refused(extender) == set() and not extender.resizing.ready
    extender.resizing.step()
    assert refused(extender) == {"a"} and extender.resizing.ready
    extender.cache.set_policy(policy())
    extender.resizing.step()
    assert refused(extender) == set()
