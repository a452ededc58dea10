from loadgate_policies.model.moves import HOUR
from loadgate_policies.shadow import ShadowLog
from loadgate_reports.shadow import shadow_report
from tests.support.pure import NOW, node, pod, policy
from tests.support.scheduler import Scheduler


def land(scheduler, name, on, among):
    scheduler.filter(name, among)
    scheduler.set_pods(pod(f"default/{name}", of="web", node=on))


def test_the_record_says_who_landed_where_and_what_followed():
    scheduler = Scheduler([node("a", 0.8), node("b", 0.75), node("c", 0.1)], rules := policy(mode="shadow"))
    for name, on, among in (("1", "a", "ac"), ("2", "a", "a"), ("3", "b", "bc"), ("4", "c", "ac")):
        land(scheduler, name, on, list(among))
    log = ShadowLog()
    for placement in scheduler.cycle.shadow.placements:
        log.add(placement)
    for seconds, loads in ((60, (0.97, 0.8)), (120, (0.9, 0.5))):
        scheduler.now = NOW + seconds
        for name, load in zip("ab", loads, strict=True):
            scheduler.set_node(node(name, load, at=scheduler.now))
        assert log.follow(rules, scheduler.view.loads, scheduler.now)
    found = shadow_report(rules, log, NOW - 60)
    assert (found.placed, found.on_refused_nodes, found.would_have_waited) == (4, 3, 1)
    assert found.workloads == {"default/Deployment/web": 3}
    assert [(n.node, n.pods, n.load, n.peak, n.latest, n.still_hot) for n in found.nodes] == [
        ("a", 2, 0.8, 0.97, 0.9, True),
        ("b", 1, 0.75, 0.8, 0.5, False),
    ]
    assert not log.follow(rules, scheduler.view.loads, NOW + HOUR)
    assert shadow_report(policy(), log, NOW + 2 * HOUR) is None
    log.follow(rules, {}, NOW + 32 * 24 * HOUR)
    assert log == ShadowLog()
