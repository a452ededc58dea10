import pytest

from loadgate_policies.model.pods import Workload
from loadgate_policies.sizes.learning import MAX_WORKLOADS, Learned, learn, usable_sizes
from tests.support.pure import GI, NOW, amounts, deployment, pod, policy

RULES = policy(sizes={"cpu": "q", "memory": "q"})
WEB = deployment("web")
OLD, DAY = 9999, 86400


def after(previous, *replicas, workload=WEB):
    """The CPU size after a round. Each replica is (age, use), and the window is five minutes."""
    pods = [pod(f"p{n}", started=NOW - age, workload=workload) for n, (age, _) in enumerate(replicas)]
    use = {"cpu": {("default", f"p{n}"): value for n, (_, value) in enumerate(replicas) if value is not None}}
    table = {} if previous is None else {workload: Learned({"cpu": previous}, NOW - 120)}
    entry = learn(RULES.sizes, table, pods, use, NOW).get(workload)
    return entry and entry.amounts["cpu"]


@pytest.mark.parametrize(
    ("previous", "replicas", "size"),
    [
        pytest.param(None, [(OLD, 2), (OLD, 2.1), (OLD, 1.9)], 2, id="first"),
        pytest.param(2, [(OLD, 4), (OLD, 4), (OLD, 4)], 4, id="follows up"),
        pytest.param(2, [(OLD, 0.5)], 0.5, id="follows down"),
        pytest.param(2, [(OLD, 2.15)], 2, id="a small change"),
        pytest.param(0.001, [(OLD, 0.004)], 0.001, id="a negligible change"),
        pytest.param(None, [(40, 0.3), (299, 1.9)], None, id="young"),
        pytest.param(None, [(OLD, 2), (40, 0.3), (40, 0.3), (40, 0.3)], 2, id="young beside old"),
        pytest.param(None, [(449, 5)], None, id="a first start-up"),
        pytest.param(None, [(450, 2)], 2, id="past it"),
        pytest.param(2, [(599, 5), (599, 5)], 2, id="a later start-up"),
        pytest.param(2, [(600, 5), (600, 5)], 5, id="past that"),
        pytest.param(2, [(OLD, 2), (OLD, 2), (OLD, 15)], 2, id="one odd of three"),
        pytest.param(2, [(OLD, 2), (OLD, 15)], 2, id="one high of two"),
        pytest.param(2, [(OLD, 2), (OLD, 0)], 2, id="one idle of two"),
        pytest.param(None, [(OLD, 2), (OLD, 15)], 2, id="one of two at first"),
        pytest.param(2, [(OLD, 15), (40, 0.3), (40, 0.3)], 2, id="the odd one is the last to go"),
        pytest.param(2, [(OLD, 4), (40, 0.3)], 4, id="half are enough"),
        pytest.param(2, [(OLD, None)], 2, id="no series"),
    ],
)
def test_a_workloads_size(previous, replicas, size):
    assert after(previous, *replicas) == size


def test_a_jobs_pods_count_after_one_window_also_beside_younger_ones():
    nightly = Workload("default", "CronJob", "nightly")
    assert after(1, (299, 3), workload=nightly) == 1
    assert after(1, (300, 3), (9, 0), (9, 0), workload=nightly) == 3


def test_pods_that_have_ended_or_not_started_are_not_samples():
    pods = [
        pod("a", of="web"),
        pod("b", of="web", started=0, ended=NOW + 9),
        pod("c", of="web", started=0, finished=True),
    ]
    assert learn(RULES.sizes, {}, pods, {"cpu": {("default", name): 1 for name in "abc"}}, NOW) == {}


def test_a_resource_whose_query_gave_nothing_keeps_its_size():
    table, pods = {WEB: Learned({"cpu": 1, "memory": GI}, NOW)}, [pod(of="web", started=0)]
    assert learn(RULES.sizes, table, pods, {"cpu": {("default", "pod"): 2}}, NOW)[WEB].amounts == {
        "cpu": 2,
        "memory": GI,
    }


def test_a_steady_workload_is_seldom_written_and_forgotten_a_week_after_it_last_ran():
    table, pods, use, versions = {}, [pod(of="web", started=0)], {"cpu": {("default", "pod"): 2}}, set()
    for hour in range(14 * 24):
        table = learn(RULES.sizes, table, pods, use, NOW + 3600 * hour)
        versions.add(table[WEB].seen)
    assert len(versions) == 16
    last = table[WEB].seen
    for days, kept in ((7, True), (7.01, False)):
        assert bool(learn(RULES.sizes, table, pods, {"cpu": {}}, last + days * DAY)) == kept
        assert bool(usable_sizes(RULES, table, last + days * DAY)["cpu"]) == kept


def test_only_what_the_policy_learns_is_in_force():
    table = {WEB: Learned({"cpu": 1, "memory": GI}, NOW), deployment("api"): Learned({"memory": GI}, NOW)}
    assert usable_sizes(policy(sizes={"cpu": "q"}), table, NOW) == amounts(web=1)
    assert usable_sizes(policy(), table, NOW) == amounts()


def test_a_full_table_drops_the_oldest_one_off_jobs_first():
    jobs = {Workload("ci", "Job", f"job-{n}"): Learned({"cpu": 1}, NOW - n) for n in range(MAX_WORKLOADS)}
    table = learn(RULES.sizes, jobs | {WEB: Learned({"cpu": 1}, NOW - 6 * DAY)}, [], {}, NOW)
    assert jobs.keys() - table.keys() == {Workload("ci", "Job", f"job-{MAX_WORKLOADS - 1}")} and WEB in table


def test_a_workload_that_has_no_series_is_not_seen():
    table = {WEB: Learned({"cpu": 1}, NOW - 2 * DAY)}
    assert learn(RULES.sizes, table, [pod(of="web", started=0)], {"cpu": {}}, NOW) == table
