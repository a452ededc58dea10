"""Each recipe in the docs, on a real Prometheus that holds an hour of series in the exporter's form."""

import re
import time

import pytest

from loadgate_annotator.sources.measuring import measure
from loadgate_annotator.sources.source import Result, Series
from loadgate_lab import manifests
from loadgate_policies.policy.loading import parse_policy
from tests.support.live import ROOT, promql, wait_for_series

RECIPES = dict(
    re.findall(r"^## (.*?)\n.*?```yaml\n(.*?)```", (ROOT / "docs/how-to/recipes.md").read_text(), re.M | re.S)
)
# CPU in use; the node that is bursty was at 95% for the twenty minutes that ended half an hour ago.
NODES = {"calm": 0.1, "throttled": 0.2, "bursty": 0.1, "strained": 0.8}
GIGABIT = 125e6


def samples(name, age):
    node, uptime, strained = f'instance="{name}",job="node-exporter"', 10_000 - age, name == "strained"
    busy = NODES[name] * uptime + (0.85 * min(1200, max(0, 3000 - age)) if name == "bursty" else 0)
    for core in "01":
        for mode, seconds in (("idle", uptime - busy), ("iowait", 0), ("user", busy)):
            yield f'node_cpu_seconds_total{{{node},cpu="{core}",mode="{mode}"}}', seconds
    yield (
        f"node_pressure_cpu_waiting_seconds_total{{{node}}}",
        uptime * (0.4 if name in ("throttled", "strained") else 0),
    )
    links = {"eth0": (GIGABIT, 0.1, 0.9 if strained else 0.05), "ens6": (-125000, 2, 2), "veth1": (GIGABIT, 2, 2)}
    for device, (speed, received, sent) in links.items():
        link = f'{{{node},device="{device}"}}'
        yield f"node_network_speed_bytes{link}", speed
        yield f"node_network_receive_bytes_total{link}", uptime * GIGABIT * received
        yield f"node_network_transmit_bytes_total{link}", uptime * GIGABIT * sent


@pytest.fixture(scope="module")
def prometheus(control_plane):
    lab, now = control_plane, int(time.time())
    lab.create(map(manifests.node, NODES))
    lab.exporter.extra = "".join(
        f"{series} {value} {(now - age) * 1000}\n"
        for age in range(3450, -1, -30)
        for name in NODES
        for series, value in samples(name, age)
    )
    service = lab.start_prometheus()
    wait_for_series(service, "node_pressure_cpu_waiting_seconds_total", len(NODES))
    lab.exporter.extra = ""
    return service, now


@pytest.mark.parametrize(
    ("title", "edit", "metric", "expected", "refused"),
    [
        ("Pressure stall", ("", ""), "cpu-pressure", [0, 0, 0, 0.4], {"strained"}),
        ("The last hour's peak", ("", ""), "cpu-p95", [0.1, 0.2, 0.95, 0.8], {"bursty"}),
        (
            "The last hour's peak",
            ("quantile_over_time(0.95, (", "max_over_time(("),
            "cpu-p95",
            [0.1, 0.2, 0.95, 0.8],
            {"bursty"},
        ),
        ("Network saturation", ("", ""), "network", [0.1, 0.1, 0.1, 0.9], {"strained"}),
        ("Relative to the cluster's mean", ("", ""), "cpu-above-mean", [0, 0, 0, 0.5], {"strained"}),
    ],
)
def test_a_recipe(control_plane, prometheus, title, edit, metric, expected, refused):
    policy = parse_policy(RECIPES[title].replace(*edit).encode(), title).policy
    found = promql(prometheus[0], policy.query(metric), time=prometheus[1])
    result = Result([Series(one["metric"], float(one["value"][1])) for one in found], [], 0, 0)
    measured = measure(policy.metrics[metric], result, control_plane.nodes().values())
    values = {name: reading.value for name, reading in measured.readings.items()}
    assert [values.get(name) for name in NODES] == pytest.approx(expected, abs=0.01)
    assert not (measured.missing or measured.unmatched or measured.several)
    assert {name for name, value in values.items() if value > (policy.metrics[metric].threshold or 1)} == refused
