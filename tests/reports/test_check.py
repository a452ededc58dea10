import pytest

from loadgate_lab import manifests
from loadgate_lab.kubelet import Machine
from tests.support.live import loadgate, report, wait_for_series, words
from tests.support.pure import policy_values

USED = "1 - node_memory_MemAvailable_bytes{$selector} / node_memory_MemTotal_bytes{$selector}"


@pytest.fixture(scope="module")
def check(control_plane):
    """Nodes a and b have series, c has none, and another cluster shares the store."""
    lab = control_plane
    lab.create(map(manifests.node, "abc"))
    for name, memory, cluster in (("a", 0.2, "prod"), ("b", 0.9, "prod"), ("far", 0.5, "test")):
        lab.exporter.machines[name] = Machine(0.1, memory, labels={"instance": name, "cluster": cluster})
    prometheus = lab.start_prometheus()
    wait_for_series(prometheus, count=3)

    def run(query, *flags, code=0, how=report, **settings):
        metrics = {"memory": {"query": query, "resource": "memory", "threshold": "85%", **settings}}
        policy = lab.write("policy.yaml", policy_values(metrics=metrics))
        return how("check", "--policy", policy, "--prometheus-url", prometheus.url, *flags, lab=lab, code=code)

    yield run
    assert not any(node.annotations for node in lab.nodes().values())


def test_a_preview(check):
    found = check(USED, '--prometheus-selector=cluster="prod"')["preview"]
    expected = {
        "label": "instance",
        "matchedNodes": 2,
        "minimum": 0.2,
        "maximum": 0.9,
        "missingNodes": ["c"],
        "unmatchedSeries": [],
    }
    assert expected.items() <= found["metrics"][0].items() and found["refusedNodes"] == 1
    screen = words(check(USED, how=loadgate).stdout)
    for text in (
        "20% to 90% instance 2 of 3 nodes",
        "several clusters (cluster: prod, test)",
        "no series for c",
        "1 of 3 nodes would be refused",
    ):
        assert text in screen


@pytest.mark.parametrize(
    ("query", "settings", "cause"),
    [
        ("sum by (instance) (rate(node:memory:ratio[5m]))", {}, "no series node:memory:ratio; is a recording rule"),
        ('node_memory_MemTotal_bytes{job="typo"}', {}, "check the query's label matchers"),
        (USED, {"nodeLabel": "node"}, "set nodeLabel: instance"),
        (f"avg({USED})", {}, "no label holds a node's name or address"),
        (f"100 * ({USED})", {}, "0-100 scale"),
        (f"16 * ({USED})", {"resource": "cpu"}, "looks like cores"),
        ("sum(", {}, "parse error"),
    ],
)
def test_a_metric_that_matches_no_node_fails_with_its_cause(check, query, settings, cause):
    assert cause in words(check(query, how=loadgate, code=1, **settings).stdout)


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        (f"({USED}) / 100", "100 times too small; if the series runs from 0 to 1, remove the / 100"),
        (f"0.01 * ({USED})", "100 times too small; unless the nodes are idle, multiply"),
        (f"3 * ({USED})", "over 200% on b, which is taken as it is"),
    ],
)
def test_a_doubtful_scale_is_pointed_out(check, query, advice):
    assert advice in words(check(query, how=loadgate).stdout)


def test_refusing_every_node_fails(check):
    found = check(USED, "-l", "kubernetes.io/hostname!=c", threshold="10%", code=1)
    assert (found["ok"], found["preview"]["refusedNodes"]) == (False, 2)


def test_series_that_do_not_agree_with_the_node_are_named(lab):
    lab.create([manifests.node("odd", cpu=4, memory="16Gi")])
    lab.exporter.extra = 'node_cpu_seconds_total{instance="odd",cpu="0",mode="idle"} 1\n'
    lab.exporter.extra += 'node_memory_MemTotal_bytes{instance="odd"} 1e12\n'
    prometheus = lab.start_prometheus()
    wait_for_series(prometheus, 'node_memory_MemTotal_bytes{instance="odd"}')
    said = words(loadgate("check", "--policy=default", "--prometheus-url", prometheus.url, lab=lab, code=1).stdout)
    for text in (
        "only some modes of node_cpu_seconds_total for odd",
        "odd have another number of cores",
        "odd have another amount of memory",
    ):
        assert text in said
