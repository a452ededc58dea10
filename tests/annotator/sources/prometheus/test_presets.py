"""The presets' PromQL on a real Prometheus, over samples a minute apart."""

import itertools
import os
import shutil
import subprocess
import time

import psutil
import pytest

from loadgate_lab import manifests
from loadgate_lab.host.processes import free_port
from loadgate_lab.host.programs import cache_folder
from loadgate_policies.policy.loading import PRESETS, load_policy
from tests.support.live import ROOT, add_machines, loadgate, promql, reading, report, wait_for_series

# Seconds before `now` at which each machine was scraped.
SCRAPES = {
    "steady": range(1230, 0, -60),
    "new": (45, 30, 15),
    "late": range(1345, 144, -60),
    "silent": range(1351, 150, -60),
}


def pod_lines(now):
    """A pod at one core and 100 bytes as cAdvisor shows it, scraped by two jobs. Its container restarted once."""
    for age, job in itertools.product(range(600, 0, -15), "ab"):
        stamp, run = (now - age) * 1000, 1 if age > 150 else 2
        cgroups = {
            f'container="app",id="/{run}",name="app-{run}",image="app"': (900 if run == 1 else 160) - age,
            'container="",id="/pod"': 900 - age,
            'container="POD",id="/pause"': 900 - age,
        }
        for labels, seconds in cgroups.items():
            series = f'{{namespace="shop",pod="web",cluster="prod",job="{job}",{labels}}}'
            yield stamp, f"container_cpu_usage_seconds_total{series} {seconds} {stamp}\n"
            yield stamp, f"container_memory_working_set_bytes{series} 100 {stamp}\n"


@pytest.fixture(scope="module")
def history(control_plane):
    """A Prometheus that holds CPU at 10% and memory at 25%, and the instant to ask it about."""
    now, lines = int(time.time()), []
    for name, ages in SCRAPES.items():
        for age in ages:
            up, node, stamp = 9000 - age, f'instance="{name}",cluster="prod"', (now - age) * 1000
            shares = {"idle": 0.9, "user": 0.06, "system": 0.04}
            samples = {
                f'node_cpu_seconds_total{{{node},cpu="{c}",mode="{m}"}}': up * s
                for c in "01"
                for m, s in shares.items()
            }
            samples |= {f"node_memory_MemTotal_bytes{{{node}}}": 400, f"node_memory_MemAvailable_bytes{{{node}}}": 300}
            samples |= {f'cpu_usage_idle{{{node},cpu="cpu-total"}}': 90, f'cpu_usage_idle{{{node},cpu="cpu0"}}': 1}
            samples |= {f"mem_used_percent{{{node}}}": 25}
            lines += [(stamp, f"{series} {value} {stamp}\n") for series, value in samples.items()]
    lines += pod_lines(now)
    control_plane.exporter.extra = "".join(line for _, line in sorted(lines))
    prometheus = control_plane.start_prometheus()
    wait_for_series(prometheus, "count_over_time(mem_used_percent[1h])", len(SCRAPES))
    control_plane.exporter.extra = ""
    return prometheus, now


@pytest.mark.parametrize("selector", ["", 'cluster="prod"'])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_is_right_for_new_nodes_and_silent_on_dead_ones(history, preset, selector):
    (prometheus, now), policy = history, load_policy(preset).policy.selecting(selector)
    for name, metric in policy.metrics.items():
        result = promql(prometheus, policy.query(name), time=now)
        values = {series["metric"]["instance"]: float(series["value"][1]) for series in result}
        expected = {"cpu": 0.1, "memory": 0.25, None: 0}[metric.resource]
        # A subquery has no step yet in a new node's short life.
        nodes = {"steady", "late", "new"} - ({"new"} - set(values) if ":" in metric.query else set())
        assert len(result) == len(nodes) and values == pytest.approx(dict.fromkeys(nodes, expected), abs=1e-6)


@pytest.mark.parametrize("selector", ["", 'cluster="prod"'])
@pytest.mark.parametrize("preset", sorted(set(PRESETS) - {"telegraf"}))
def test_a_preset_sizes_a_pod_once_under_duplicate_scrapes_and_a_restart(history, preset, selector):
    (prometheus, now), policy = history, load_policy(preset).policy.selecting(selector)
    for resource, expected in (("cpu", 1), ("memory", 100)):
        (series,) = promql(prometheus, policy.with_selector(policy.sizes.queries[resource]), time=now)
        assert series["metric"] == {"namespace": "shop", "pod": "web"}
        assert float(series["value"][1]) == pytest.approx(expected, rel=0.05)


def test_another_clusters_selector_finds_nothing(history):
    assert (
        promql(history[0], load_policy("default").policy.selecting('cluster="x"').query("cpu"), time=history[1]) == []
    )


def test_a_crane_policy_runs_unchanged_on_the_recording_rules(lab):
    add_machines(lab, busy=0.7)
    prometheus = lab.start_prometheus(rule_files=[ROOT / "deploy/crane/recording-rules.yaml"])
    wait_for_series(prometheus, "count_over_time(cpu_usage_max_avg_1d[1m]) > 4")
    policy = ROOT / "deploy/crane/policy.yaml"
    result = loadgate("annotator", "--once", "--policy", policy, "--prometheus-url", prometheus.url, lab=lab)
    assert "hotValue" in result.stderr and len(lab.nodes()["busy"].annotations) == 6
    assert reading(lab, "busy", "cpu_usage_avg_5m").value == pytest.approx(0.7, abs=0.02)
    assert reading(lab, "busy", "mem_usage_max_avg_1d").value == pytest.approx(0.3)
    assert report("top", "--policy", policy, lab=lab)["nodes"][0]["verdict"] == "hot"


def node_exporter():
    """From PATH, or else unpacked from Debian's package, which starts no service."""
    if found := shutil.which("prometheus-node-exporter") or shutil.which("node_exporter"):
        return found
    folder = cache_folder() / "node-exporter"
    binary = folder / "usr/bin/prometheus-node-exporter"
    if not binary.exists():
        if not shutil.which("apt-get") and not os.environ.get("CI"):
            pytest.skip("put node_exporter on PATH")
        (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
        apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", "prometheus-node-exporter"], check=True, cwd=folder)
        subprocess.run(["dpkg-deb", "-x", next(folder.glob("*.deb")), folder], check=True)
    return binary


def test_the_default_preset_on_a_real_node_exporter(lab):
    address = f"127.0.0.1:{free_port()}"
    collectors = ["--collector.disable-defaults", "--collector.cpu", "--collector.meminfo"]
    lab.processes.start("node-exporter", [node_exporter(), f"--web.listen-address={address}", *collectors])
    lab.create([manifests.node("this-machine", addresses=("127.0.0.1",))])
    prometheus = lab.start_prometheus(jobs=[{"job_name": "real", "static_configs": [{"targets": [address]}]}])
    wait_for_series(prometheus)
    psutil.cpu_percent()
    wait_for_series(prometheus, "count_over_time(node_memory_MemTotal_bytes[1m]) > 8")
    loadgate("annotator", "--once", "--prometheus-url", prometheus.url, lab=lab)
    assert reading(lab, "this-machine").value == pytest.approx(psutil.cpu_percent() / 100, abs=0.3)
    assert reading(lab, "this-machine", "memory").value == pytest.approx(psutil.virtual_memory().percent / 100, abs=0.1)
