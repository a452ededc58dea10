import gzip
import time

import numpy as np
import pytest

from loadgate_lab.host.processes import wait_for
from loadgate_lab.quick import quick_policy
from loadgate_lab.simulation.arrivals import NODE_SIZE, Arrivals
from loadgate_lab.simulation.ours import Loadgate
from loadgate_lab.simulation.peers import Crane, Koordinator
from loadgate_lab.simulation.trace import read_trace
from loadgate_lab.simulation.world import Stock, World, play
from loadgate_policies.errors import BadInput
from loadgate_policies.policy.loading import load_policy
from tests.support.live import Stack, loadgate, place, reading, report

CSV = "series,minute,cpu,memory\na,0,6.5,5\na,5,7.25,105\nb,0,20,1\n"


def read(tmp_path, data):
    (tmp_path / "t.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return [series.round(6).tolist() for series in read_trace(tmp_path / "t.csv")]


@pytest.mark.parametrize(
    "saved",
    [
        CSV,
        gzip.compress(CSV.encode(), mtime=0),
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace(",", "\t").encode("utf-16"),
        ("Relev\xe9;;;\n" + CSV.replace(",", ";").replace("b;0;20", "b\xe9;0;20\xa0%")).encode("cp1252"),
        "sep=;\nMy trace;;;\n\n" + CSV.replace(",", ";").replace(".", ",") + ";;;\n",
        '"Memory %", CPU ,Minute,note,Series\n1,20%,0,,b\n105,"7,25",5,x,a\n5,6.5,0,,a\n',
    ],
)
def test_a_trace_as_spreadsheets_save_it(tmp_path, saved):
    assert read(tmp_path, saved) == [[[0.065, 0.05], [0.0725, 1.05]], [[0.2, 0.01]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (CSV.replace("7.25", "n/a"), 't.csv:3: cpu: "n/a"'),
        (CSV.replace("7.25", "7,25"), "t.csv:3: has 5 cells"),
        (CSV + "Total,5,33.75,111\n", "summary row"),
        (CSV + "b,0,21,1\n", "two rows for minute 0"),
        ("series,minute,cpu,memory\na,0,0.5,0.5\n", "looks like a share"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "damaged"),
    ],
)
def test_a_wrong_trace(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text)


def test_simulate_is_seeded_and_loadgate_balances_best(tmp_path):
    arguments = ("simulate", "--nodes=30", "--hours=2", "--seeds=2", "--request-ratio=1")
    found = report(*arguments)
    deviation = {one["scheduler"]: one["cpuDeviation"] for one in found["scenarios"][0]["schedulers"]}
    assert (
        deviation["reference"]
        < deviation["loadgate"]
        < min(deviation[name] for name in ("stock", "crane", "koordinator"))
    )
    screen = loadgate(*arguments, "--plot", tmp_path / "load.png").stdout
    assert f"{deviation['loadgate'] * 100:.2f}" in screen and "crane (model)" in screen
    assert (tmp_path / "load.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("preset", ["pack", "risk", "crane"])
def test_every_strategy_can_be_simulated(preset):
    found = report(
        "simulate", "--policy", preset, "--nodes=10", "--hours=1", "--seeds=1", "--request-ratio=1", "--load=25"
    )
    stock, _, _, ours, _ = found["scenarios"][0]["schedulers"]
    assert ours["cpuMean"] == pytest.approx(stock["cpuMean"], abs=0.01)
    assert preset != "pack" or ours["cpuDeviation"] > stock["cpuDeviation"]


def world_of(background, rollouts, seconds):
    """Each rollout is (arrival, replicas, cores requested, cores used), with 128Mi."""
    table = np.array([(at, request, use) for at, replicas, request, use in rollouts for _ in range(replicas)])
    count = len(table)
    requests, size = (np.column_stack((table[:, n], np.full(count, 2**27))) for n in (1, 2))
    zeros = np.zeros(count)
    arrivals = Arrivals(table[:, 0], zeros + np.inf, requests, size, zeros, zeros + 1, zeros, np.ones((1, 2)))
    return World(arrivals, np.array([(cpu, 0.3) for cpu in background]), seconds)


def test_the_peer_models_follow_their_rules():
    thresholds, nodes = np.array([0.65, 0.95]), np.arange(3)
    crane = Crane(world_of([0.2, 0.5, 0.7], [(999, 1, 4, 4)], 60), thresholds)
    koordinator = Koordinator(world_of([0.2, 0.5, 0.7], [(999, 1, 4, 4)], 60), thresholds)
    for _ in range(5):
        crane.bound(0, 1)
    for scheduler in (crane, koordinator):
        play(scheduler, 0)
    # 100 × mean headroom, less 10 × (5 // 5 + 5 // 2) for the binds, at weight 3.
    assert [part.tolist() for part in crane.judge(0, nodes)] == [[0, 1], pytest.approx([3 * 75, 3 * 30], abs=3)]
    # The pod counts 0.85 × 25%, which takes the second node over; the first keeps 58 and 69 of headroom.
    assert [part.tolist() for part in koordinator.judge(0, nodes)] == [[0], [63]]


BACKGROUND = (0.75, 0.55, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05)
# Two waves, ten modelled minutes apart: the first uses twice its requests, and the second sees that.
ROLLOUTS = ((60, 32, 0.25, 0.5), (660, 32, 0.5, 0.5))


@pytest.mark.parametrize("scheduler", ["stock", "loadgate"])
def test_the_model_agrees_with_the_real_scheduler(lab, scheduler):
    world = world_of(BACKGROUND, ROLLOUTS, 720)
    modelled = play(Stock(world) if scheduler == "stock" else Loadgate(world, load_policy("default").policy), 1)
    loads = {f"n{index}": load for index, load in enumerate(BACKGROUND)}
    Stack(lab, quick_policy(), **loads)
    lab.start_scheduler({"profiles": [{"schedulerName": "stock"}]})
    lab.start_kubelet()
    for wave, (_, replicas, request, use) in enumerate(ROLLOUTS):
        name = "stock" if scheduler == "stock" else "default-scheduler"
        place(lab, f"wave-{wave}", replicas, cpu=str(request), use=use, schedulerName=name)
        wait_for("the pods to start", lambda: all(pod.started for pod in lab.pods().values()))
        since = time.time() + 7
        wait_for("readings to catch up", lambda s=since: all(reading(lab, node).time >= s for node in loads))
    real, expected = [reading(lab, name).value for name in loads], modelled.history[-1, :, 0]
    print(scheduler, np.round(real, 3), expected.round(3), np.std(real), expected.std())
    assert real == pytest.approx(expected, abs=3.1 * 0.5 / NODE_SIZE[0])  # three pods
    assert np.std(real) == pytest.approx(expected.std(), abs=0.02)
