"""A preset with overrides, classes, a ceiling and metrics-server keep their meaning."""

from pathlib import Path

from loadgate_policies.policy.loading import load_policy


def test_a_policy_with_each_of_them():
    policy = load_policy(str(Path(__file__).parent / "policy-v1-classes.yaml")).policy
    cpu, gpu, (jobs,) = policy.metrics["cpu"], policy.metrics["gpu"], policy.classes
    assert (cpu.source, cpu.query, cpu.threshold, policy.sizes.source) == (
        "metrics-server",
        None,
        0.7,
        "metrics-server",
    )
    assert (policy.ceilings, policy.max_wait) == ({"memory": ("memory", 0.95)}, None)
    assert (gpu.node_selector.labels, gpu.threshold, gpu.is_share) == ({"accelerator": "nvidia"}, None, True)
    assert (jobs.pod_selector.labels, jobs.namespaces, jobs.requests) == (
        {"tier": "training"},
        ["ml"],
        ["nvidia.com/gpu"],
    )
    assert (jobs.thresholds, jobs.max_wait) == ({"gpu": 0.9}, 1800)
