from tests.support.live import report


def test_every_benchmark_runs_on_a_small_cluster():
    """Only counts are checked. Speeds are the benchmark's to report."""
    sizes = ("--nodes=20", "--pods=40", "--rounds=1", "--burst=20", "--period=2s", "--soak=2s")
    figures = report("bench", *sizes)["figures"]
    values = {figure["name"]: figure["value"] for figure in figures}
    parts = {"router", "throughput", "annotator", "soak", "scaling", "relist", "latency"}
    assert {figure["part"] for figure in figures} == parts
    assert values["full lists"] >= 4 and values["readings that expired"] == 0
    assert 0.8 <= values["queries per metric per period"] <= 1.2


def test_the_benchmark_of_reports_times_each():
    figures = report("bench", "--part=reports", "--nodes=20", "--pods=10", "--rounds=1")["figures"]
    assert [figure["unit"] for figure in figures] == ["s"] + ["×"] * 7


def test_the_benchmark_of_sizes_learns_every_workload():
    figures = report("bench", "--part=sizes", "--nodes=20", "--pods=40", "--period=2s")["figures"]
    assert [figure["name"].partition(", ")[2] for figure in figures] == [
        "40 pods in 4 workloads",
        "40 pods in 4 workloads",
        "with 64 metrics of which 8 do not aggregate",
    ]


def test_the_benchmark_of_waiting_places_every_pod_that_has_a_node():
    figures = report("bench", "--part=waiting", "--nodes=120", "--burst=10", "--period=1s")["figures"]
    assert [figure["value"] for figure in figures if figure["unit"] == "pods"] == [0]


def test_the_benchmark_of_waiting_in_a_pool_has_a_stock_arm_and_both_of_our_settings():
    figures = report("bench", "--part=waiting-pool", "--nodes=200", "--burst=10", "--period=1s")["figures"]
    arms = [figure["name"].partition(":")[0] for figure in figures if figure["name"].endswith("longest wait")]
    assert arms == ["stock scheduler", "defaults", "new pods first"]
