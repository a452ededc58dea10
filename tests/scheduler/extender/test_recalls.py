"""Which waiting pods are called back, and to which nodes. The scheduler's part is played by hand."""

from collections import Counter

import pytest

from loadgate_lab import manifests
from loadgate_policies.waiting.recalls import CALL_TIME, LONGEST_HOLD, MAX_WAITERS
from tests.support.extender import Extender
from tests.support.pure import GI, NOW, node, pod, policy, policy_values

METRICS = {name: metric | {"maxAge": "1h"} for name, metric in policy_values()["metrics"].items()}
LASTING = policy(metrics=METRICS)
IMPATIENT = policy(metrics=METRICS, maxWait="1m")
HOT = [node(f"hot-{n}", 0.9, 0.1, labels={"topology.kubernetes.io/zone": "a"}) for n in range(150)]
SAMPLE = [each.name for each in HOT[:100]]
ANTI_AFFINITY = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}}}
CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def refused(*others, count=1, rules=LASTING, **options):
    """A big cluster, in which the first sample has refused these pods."""
    extender = Extender([*HOT, *others], rules)
    assert not any(extender.filter(f"web-{n}", SAMPLE, **options) for n in range(count))
    return extender


def nominations(extender, reserved=()):
    return {name: call.nominate for name, call in extender.calls(reserved).items() if call.retry}


def change(extender, changed):
    extender.cache.nodes.put(changed)
    extender.now += 1


def test_a_pod_is_nominated_once_a_node_outside_its_sample_cools_and_only_once():
    extender = refused(node("late", 0.9))
    assert extender.calls() == {}
    change(extender, node("late", 0.1))
    assert nominations(extender) == {"web-0": "late"}
    assert extender.calls() == {}
    assert extender.filter("web-0", ["late"], nominated="late") == ["late"] and not len(extender.cache.recalls)


@pytest.mark.parametrize(
    ("cool", "options"),
    [
        (node("cool", 0.1, taints=({"key": "theirs", "effect": "NoSchedule"},)), {}),
        (node("cool", 0.1, cordoned=True), {}),
        (node("cool", 0.1, max_pods=0), {}),
        (node("cool", 0.1), {"nodeSelector": {"topology.kubernetes.io/zone": "a"}}),
        (node("cool", 0.1, cores=1), {"cpu": "2"}),
        (node("cool", 0.1, 0.5), {"memory": "45Gi"}),
        (node("cool", 0.5), {"metadata": {"labels": {"tier": "strict"}}}),
    ],
    ids=["tainted", "cordoned", "no slot", "selector", "too small", "ceiling", "class"],
)
def test_a_cool_node_that_the_pod_cannot_use_calls_nobody(cool, options):
    strict = {"name": "strict", "podSelector": {"tier": "strict"}, "thresholds": {"cpu": "40%"}}
    rules = policy(metrics=METRICS | {"memory": METRICS["memory"] | {"ceiling": "90%"}}, classes=[strict])
    assert refused(cool, rules=rules, **options).calls() == {}
    assert nominations(refused(node("cool", 0.1, 0.1), rules=rules, **options | {"nodeSelector": {}}))


def test_a_node_that_is_full_by_requests_counts_once_its_pod_has_really_gone():
    extender, filler = refused(node("cool", 0.1), cpu="2"), {"node": "cool", "started": NOW - 9999}
    extender.cache.pods.put(pod("filler", 9, **filler))
    assert extender.calls() == {}
    extender.cache.pods.put(stopping := pod("filler", 9, ended=NOW + 30, **filler))
    extender.now += 1
    assert extender.calls() == {}
    extender.cache.pods.drop(stopping)
    extender.now += 1
    assert nominations(extender) == {"web-0": "cool"}


@pytest.mark.parametrize(
    ("cool", "options", "called"),
    [(node("cool", 0.45), {"cpu": "1"}, 3), (node("cool", 0.0, max_pods=7), {}, 7), (node("cool"), {"cpu": "2"}, 5)],
    ids=["threshold", "slots", "requests"],
)
def test_no_more_are_called_than_the_node_can_take_and_calls_keep_no_other_pod_off(cool, options, called):
    extender = refused(cool, count=40, **options)
    assert len(extender.calls()) == called and extender.calls() == {}
    assert extender.filter("newcomer", ["cool", "hot-0"]) == ["cool"]


def test_pods_spread_over_the_cool_nodes_and_higher_priority_goes_first():
    extender = refused(node("a", 0.1), node("b", 0.3), count=6)
    assert Counter(nominations(extender).values()) == {"a": 3, "b": 3}
    extender = refused(node("cool", 0.1, max_pods=1))
    extender.filter("urgent", SAMPLE, priority=1000)
    assert nominations(extender) == {"urgent": "cool"}


def test_where_most_nodes_are_cool_the_scores_get_one_more_chance():
    extender = refused(*(node(f"cool-{n}", 0.1 + n / 1000) for n in range(200)))
    assert nominations(extender) == {"web-0": ""}
    extender.filter("web-0", SAMPLE)
    assert nominations(extender) == {"web-0": "cool-0"}


@pytest.mark.parametrize("cause", ["cooled", "expired", "overdue", "threshold", "shadow", "exempt"])
def test_on_a_small_cluster_a_retry_is_enough(cause):
    extender = Extender([node("a", 0.9), node("unsuitable", 0.1)], policy(maxWait="1m" if cause == "overdue" else None))
    assert extender.filter("web", ["a"]) == [] and extender.calls() == {}
    edits = {
        "threshold": policy(metrics={"cpu": METRICS["cpu"] | {"threshold": "95%"}}),
        "shadow": policy(mode="shadow"),
        "exempt": policy(exempt={"namespaces": ["default"]}),
    }
    if cause in edits:
        extender.cache.set_policy(edits[cause])
    elif cause == "cooled":
        change(extender, node("a", 0.1))
    else:
        extender.now += 301 if cause == "expired" else 61
    assert nominations(extender) == {"web": ""} and extender.filter("web", ["a"]) == ["a"]


def test_a_preemption_is_left_alone():
    assert refused(node("cool", 0.1), nominated="theirs").calls() == {}
    assert nominations(refused(node("theirs", 0.1), node("cool", 0.5)), reserved={"theirs"}) == {"web-0": "cool"}
    extender = refused(node("cool", 0.1))
    assert nominations(extender) == {"web-0": "cool"}
    extender.now += 31
    assert extender.preempt("web-0", ["cool"]) == ["cool"] and extender.calls() == {}


@pytest.mark.parametrize("asks", [True, False], ids=["turned down", "never came"])
def test_a_nomination_that_failed_is_withdrawn(asks):
    extender = refused(node("cool", 0.1))
    extender.calls()
    if asks:
        extender.filter("web-0", SAMPLE, nominated="cool")
    else:
        extender.now += CALL_TIME
    (call,) = extender.calls().values()
    assert (call.nominate, call.earlier, call.retry) == ("", "cool", False) and extender.calls() == {}


def test_a_node_that_turned_hot_meanwhile_is_tried_again_when_it_cools():
    extender = refused(node("cool", 0.1))
    extender.calls()
    change(extender, node("cool", 0.9))
    assert extender.filter("web-0", ["cool"], nominated="cool") == []
    assert extender.filter("web-0", SAMPLE, nominated="cool") == []
    change(extender, node("cool", 0.1))
    assert nominations(extender) == {"web-0": "cool"}


def test_of_pods_with_unknown_rules_one_goes_ahead():
    extender = refused(node("cool", 0.1), count=40, **ANTI_AFFINITY)
    assert nominations(extender) == {"web-0": "cool"}
    assert extender.filter("web-0", ["cool"], nominated="cool", **ANTI_AFFINITY) == ["cool"]
    assert len(nominations(extender)) == 39


def test_a_node_that_turned_one_down_is_left_until_its_pods_change():
    extender = refused(node("cool", 0.1), count=40, **ANTI_AFFINITY)
    extender.cache.pods.put(rival := pod("rival", node="cool", started=NOW - 9999))
    extender.calls()
    extender.filter("web-0", SAMPLE, nominated="cool", **ANTI_AFFINITY)
    extender.now += 60
    assert nominations(extender) == {}
    extender.cache.pods.drop(rival)
    extender.now += 1
    assert nominations(extender) == {"web-0": "cool"}


def test_many_cool_nodes_that_all_turn_a_pod_down_cost_few_tries_and_a_new_one_is_tried_at_once():
    extender, misses = refused(*(node(f"cool-{n}", 0.1) for n in range(50)), **CLAIM), 0
    for _ in range(1800 // 5):
        chosen = nominations(extender).get("web-0", "")
        misses += bool(chosen)
        extender.filter("web-0", SAMPLE, nominated=chosen, **CLAIM)
        extender.now += 5
    assert misses == 7
    change(extender, node("new", 0.5))
    assert nominations(extender) == {"web-0": "new"}


def test_a_zone_that_the_scheduler_offered_comes_first():
    zoned = [node(zone, cpu, labels={"topology.kubernetes.io/zone": zone}) for zone, cpu in (("a", 0.6), ("b", 0.1))]
    assert nominations(refused(*zoned, **CLAIM)) == {"web-0": "a"}


def test_an_overdue_pod_is_kept_for_a_cool_node_outside_its_sample_but_not_for_a_minute():
    extender = refused(node("cool", 0.1), rules=IMPATIENT)
    extender.now += 61
    assert extender.filter("web-0", SAMPLE) == [] and nominations(extender) == {"web-0": "cool"}
    extender.now += LONGEST_HOLD
    assert extender.filter("web-0", SAMPLE) == ["hot-0"]


@pytest.mark.parametrize("why", ["none is cool", "it does not suit", "it turned the pod down", "it is preempting"])
def test_an_overdue_pod_is_not_kept_without_hope(why):
    other = node("other", 0.9 if why == "none is cool" else 0.1, cordoned=why == "it does not suit")
    extender = refused(other, rules=IMPATIENT)
    extender.calls()
    extender.now += 61
    nominated = {"it turned the pod down": "other", "it is preempting": "hot-7"}.get(why, "")
    assert extender.filter("web-0", SAMPLE, nominated=nominated) == ["hot-0"]


def test_pods_that_were_placed_or_have_gone_are_forgotten_and_the_rest_are_bounded():
    extender = refused(count=2)
    extender.cache.pods.put(pod("default/web-0", memory=GI, node="hot-0"))
    assert extender.cache.recalls.begin_round(extender.now) == ["default/web-1"]
    assert extender.cache.recalls.begin_round(extender.now + 361) == []
    extender = Extender([node("hot", 0.9)])
    for n in range(MAX_WAITERS + 1):
        extender.filter(f"web-{n}", metadata=manifests.replica_of("web"))
    assert len(extender.cache.recalls) == MAX_WAITERS


def test_the_reason_is_the_same_for_every_sample():
    extender = Extender([*HOT, node("memory", 0.1, 0.9), node("cool", 0.1)])
    either = "loadgate: cpu is over its threshold or loadgate: memory is over its threshold"
    for names in (SAMPLE, [*SAMPLE[1:], "memory"]):
        assert extender.reasons("web", names) == dict.fromkeys(names, either)
    assert extender.reasons("web", [*SAMPLE, "memory", "cool"])["memory"] == "loadgate: memory is over its threshold"
    assert extender.reasons("web", ["hot-0", "memory"])["hot-0"] == "loadgate: cpu is over its threshold"


@pytest.mark.parametrize("fate", ["cools", "is short of CPU instead", "goes"])
def test_the_reason_leaves_out_a_metric_once_its_last_node(fate):
    extender = Extender([*HOT, node("memory", 0.1, 0.9)])
    change(extender, node("memory", 0.1, 0.95))
    if fate == "goes":
        extender.cache.view.drop_node("memory")
    else:
        change(extender, node("memory", 0.1 if fate == "cools" else 0.9, 0.1))
    assert set(extender.reasons("web", SAMPLE).values()) == {"loadgate: cpu is over its threshold"}


@pytest.mark.parametrize(("later", "offered", "zone"), [(10, 100, "a"), (61, 100, "b"), (10, 99, "b")])
def test_what_a_pod_was_offered_is_renewed_after_a_minute_or_when_it_is_no_sample(later, offered, zone):
    def in_zone(name, cpu, zone):
        return node(name, cpu, 0.1, labels={"topology.kubernetes.io/zone": zone})

    others = [in_zone(f"other-{n}", 0.9, "b") for n in range(offered)]
    extender = refused(*others)
    extender.now += later
    assert not extender.filter("web-0", [each.name for each in others])
    for each in "ab":
        change(extender, in_zone(f"cool-{each}", 0.1, each))
    assert nominations(extender) == {"web-0": f"cool-{zone}"}
