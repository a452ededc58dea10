"""The commands that try loadgate without a cluster. `demo` and `bench` need the lab extra."""

import shlex
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from loadgate_cli.options import Output, PolicyName, check_plot, duration, flag
from loadgate_policies.errors import BadInput, Failure, quoted
from loadgate_policies.placement.sample import STOCK_PERCENT

Kubernetes = Annotated[str | None, flag("--kubernetes-version", "The lab's Kubernetes, such as 1.30. Default: 1.34.")]


def _require(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise Failure(
            f"this command needs the lab extra ({', '.join(missing)} is missing); "
            "in a checkout of loadgate, run: pip install '.[lab]'"
        )
    # These signals then tear the lab down, as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def _say(step: str) -> None:
    print(step, file=sys.stderr, flush=True)


def demo(
    keep: Annotated[bool, flag("--keep", "Stay up until Ctrl-C, to use kubectl and edit the policy.")] = False,
    kubernetes_version: Kubernetes = None,
) -> None:
    """Roll the same Deployment with and without loadgate, and relieve a hot node, on a real local control plane."""
    _require("rattler")
    from loadgate_cli.screens.demo import demo_screen
    from loadgate_cli.screens.parts import console
    from loadgate_lab.demo import run_demo
    from loadgate_lab.lab import Lab
    from loadgate_lab.programs import program

    _say("Starting etcd and kube-apiserver on loopback")
    with Lab(kubernetes_version) as lab:
        result = run_demo(lab, _say)
        console().print(demo_screen(result))
        if keep:
            folders = f"{program('kubectl', kubernetes_version).parent}:{sys.prefix}/bin"
            print(
                "\nThe lab stays up until Ctrl-C. In another terminal:\n"
                f"  export KUBECONFIG={shlex.quote(str(lab.kubeconfig))}\n"
                f"  export LOADGATE_POLICY={shlex.quote(str(result.policy_file))}\n"
                f"  export PATH={shlex.quote(folders)}:$PATH\n"
                "  kubectl get pods -o wide\n"
                "  loadgate top\n"
                "  loadgate explain picky\n"
                f"  loadgate check --prometheus-url {result.prometheus_url}\n"
                "Edit $LOADGATE_POLICY and the services follow. Pods opt in with schedulerName: loadgate.",
                flush=True,
            )
            signal.pause()


def simulate(
    policy: PolicyName = "default",
    trace: Annotated[
        Path | None, flag("--trace", "A CSV of series, minute, cpu and memory. Default: synthetic.")
    ] = None,
    nodes: Annotated[
        int, flag("--nodes", "The number of nodes, each with 16 cores and 64 GiB.", min=2, max=5000)
    ] = 100,
    load: Annotated[int, flag("--load", "The mean CPU to hold, in percent.", min=1, max=100)] = 45,
    hours: Annotated[int, flag("--hours", "The hours to measure, after four of warm-up.", min=1, max=48)] = 6,
    seed: Annotated[int, flag("--seed", "The first seed.", min=0)] = 1,
    seeds: Annotated[int, flag("--seeds", "How many seeds to average.", min=1, max=100)] = 5,
    request_ratio: Annotated[
        list[float] | None,
        flag("--request-ratio", "Requests over true use. May be repeated. Default: 0.5, 1, 1.5.", min=0.01, max=100),
    ] = None,
    rolling_updates: Annotated[bool, flag("--rolling-updates", "Replace each Deployment's pods now and then.")] = False,
    short_jobs: Annotated[bool, flag("--short-jobs", "Put 15% of the load in pods of up to three minutes.")] = False,
    unequal_nodes: Annotated[bool, flag("--unequal-nodes", "Mix nodes of 8, 16 and 32 cores.")] = False,
    relief: Annotated[bool, flag("--relief", "Also run loadgate with relief, and a model of the descheduler.")] = False,
    zones: Annotated[
        int, flag("--zones", "The number of zones. With 0, no node has a zone label.", min=0, max=100)
    ] = 0,
    sample_percent: Annotated[
        int, flag("--sample-percent", "loadgate's percentageOfNodesToScore. 0 is the stock sample.", min=0, max=100)
    ] = STOCK_PERCENT,
    plot: Annotated[Path | None, flag("--plot", "Draw the distribution of load to a PNG, SVG or PDF file.")] = None,
    output: Output = "table",
) -> None:
    """Try a policy on a modelled cluster, beside the stock scheduler and models of its peers."""
    _require()
    from loadgate_cli.screens.parts import console, print_json
    from loadgate_cli.screens.simulation import simulation_screen
    from loadgate_lab.simulation.comparison import Settings, compare
    from loadgate_lab.simulation.trace import made_up_trace, read_trace
    from loadgate_policies.policy.loading import load_policy

    check_plot(plot)
    rules, series = load_policy(policy).policy, read_trace(trace) if trace else made_up_trace()
    settings = Settings(
        nodes=nodes,
        load=load / 100,
        hours=hours,
        seeds=list(range(seed, seed + seeds)),
        rolling_updates=rolling_updates,
        short_jobs=short_jobs,
        unequal_nodes=unequal_nodes,
        zones=zones,
        relief=relief or rules.relief is not None,
        sample_percent=sample_percent,
    )
    _say("Simulating")
    comparison = compare(rules, series, settings, request_ratio or (0.5, 1, 1.5))
    if output == "json":
        print_json(comparison)
    else:
        console().print(simulation_screen(comparison))
    if plot:
        from loadgate_lab.simulation.plot import draw

        draw(comparison, plot)


def bench(
    parts: Annotated[
        list[str] | None,
        flag(
            "--part",
            "A benchmark to run. May be repeated. Default: router, throughput, annotator, soak, scaling, relist "
            "and latency. Only when named: waiting, waiting-pool, workloads, fleet, incidents, preemption, "
            "two-schedulers, relief, autoscaling, planning, prediction, preview, requests, sizes and reports.",
        ),
    ] = None,
    nodes: Annotated[int, flag("--nodes", "The number of nodes.", min=10, max=10_000)] = 5000,
    pods: Annotated[int, flag("--pods", "The number of pods that are already bound.", min=0, max=200_000)] = 50_000,
    rounds: Annotated[int, flag("--rounds", "The interleaved runs behind each ratio.", min=1, max=99)] = 5,
    burst: Annotated[int, flag("--burst", "The pods to place in one run, or that wait.", min=10, max=20_000)] = 1000,
    period: Annotated[str, flag("--period", "How long the default preset's minute lasts.")] = "1m",
    soak: Annotated[str, flag("--soak", "How long the soak lasts.")] = "10m",
    kubernetes_version: Kubernetes = None,
    output: Output = "table",
) -> None:
    """Measure placement, speed, memory and writes on a real local control plane."""
    _require("rattler", "psutil")
    from loadgate_cli.screens.parts import console, print_json, table
    from loadgate_lab.bench.benchmark import Settings
    from loadgate_lab.bench.catalog import DEFAULT_PARTS, PARTS, run_parts
    from loadgate_policies.policy.fields import suggestion

    for part in parts or ():
        if part not in PARTS:
            raise BadInput(f"--part: {quoted(part)} is not a benchmark; {suggestion(part, PARTS)}")
    if burst > 50 * nodes:
        raise BadInput(f"--burst: {burst} pods do not fit on {nodes} nodes; give at most {50 * nodes}")
    seconds = {"period": max(1, duration(period, "--period")), "soak": duration(soak, "--soak")}
    settings = Settings(nodes=nodes, pods=pods, rounds=rounds, burst=burst, **seconds)
    figures = run_parts(parts or DEFAULT_PARTS, settings, kubernetes_version, _say)
    if output == "json":
        print_json({"settings": settings, "figures": figures})
        return
    rows = table("PART", "FIGURE", ">VALUE", "UNIT")
    for figure in figures:
        rows.add_row(figure.part, figure.name, f"{figure.value:,g}", figure.unit)
    console().print(rows)
