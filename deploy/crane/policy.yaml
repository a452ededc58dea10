# crane-scheduler's default settings in its own format. It needs recording-rules.yaml, or crane's own rules.
apiVersion: scheduler.policy.crane.io/v1alpha1
kind: DynamicSchedulerPolicy
spec:
  syncPolicy:
    - {name: cpu_usage_avg_5m, period: 3m}
    - {name: cpu_usage_max_avg_1h, period: 15m}
    - {name: cpu_usage_max_avg_1d, period: 3h}
    - {name: mem_usage_avg_5m, period: 3m}
    - {name: mem_usage_max_avg_1h, period: 15m}
    - {name: mem_usage_max_avg_1d, period: 3h}
  predicate:
    - {name: cpu_usage_avg_5m, maxLimitPecent: 0.65}
    - {name: cpu_usage_max_avg_1h, maxLimitPecent: 0.75}
    - {name: mem_usage_avg_5m, maxLimitPecent: 0.65}
    - {name: mem_usage_max_avg_1h, maxLimitPecent: 0.75}
  priority:
    - {name: cpu_usage_avg_5m, weight: 0.2}
    - {name: cpu_usage_max_avg_1h, weight: 0.3}
    - {name: cpu_usage_max_avg_1d, weight: 0.5}
    - {name: mem_usage_avg_5m, weight: 0.2}
    - {name: mem_usage_max_avg_1h, weight: 0.3}
    - {name: mem_usage_max_avg_1d, weight: 0.5}
  hotValue:
    - {timeRange: 5m, count: 5}
    - {timeRange: 1m, count: 2}
