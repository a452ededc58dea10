# The chart checks a policy against this. To update it, run: python -m tests.support.policy_keys
sections:
  Policy:
    apiVersion: [loadgate.io/v1]
    kind: [LoadPolicy]
    name: anything
    mode: [enforce, shadow]
    selector: anything
    metrics: map of Metric
    sizes: Sizes
    scoring: Scoring
    pools: list of Pool
    classes: list of PodClass
    exempt: Exempt
    waits: [all, batch]
    maxWait: duration
    autoscale: Autoscale
    preset: [default, crane, pack, risk, autoscale, telegraf, metrics-server]
  Autoscale: {after: duration, hysteresis: share, minNodeAge: duration}
  Exempt: {daemonSets: anything, namespaces: anything, minPriority: number}
  Metric:
    query: anything
    source: [prometheus, metrics-server]
    nodeSelector: anything
    period: duration
    maxAge: duration
    threshold: amount
    ceiling: share
    resource: [cpu, memory]
    window: duration
    weight: number
    nodeLabel: anything
    deviationOf: anything
  PodClass: {name: anything, podSelector: anything, namespaces: anything, requests: anything, thresholds: anything,
    maxWait: duration}
  Pool: {name: anything, nodeSelector: anything, thresholds: anything}
  Scoring:
    strategy: [spread, pack, risk]
    target: share
    margin: number
    sensitivity: number
    shortlist: number
  Sizes:
    source: [prometheus, metrics-server]
    cpu: anything
    memory: anything
    period: duration
    window: duration
    maxAge: duration
presets:
  default:
    cpu: {resource: cpu, period: 1m, maxAge: 5m}
    memory: {resource: memory, period: 1m, maxAge: 5m}
  crane:
    cpu_usage_avg_5m: {resource: cpu, period: 3m, maxAge: 8m}
    cpu_usage_max_avg_1h: {resource: cpu, period: 10m, maxAge: 20m}
    cpu_usage_max_avg_1d: {resource: cpu, period: 1h32m30s, maxAge: 3h5m}
    mem_usage_avg_5m: {resource: memory, period: 3m, maxAge: 8m}
    mem_usage_max_avg_1h: {resource: memory, period: 10m, maxAge: 20m}
    mem_usage_max_avg_1d: {resource: memory, period: 1h32m30s, maxAge: 3h5m}
  pack:
    cpu: {resource: cpu, period: 1m, maxAge: 5m}
    memory: {resource: memory, period: 1m, maxAge: 5m}
  risk:
    cpu: {resource: cpu, period: 1m, maxAge: 5m}
    memory: {resource: memory, period: 1m, maxAge: 5m}
    cpu-deviation: {deviationOf: cpu, period: 5m}
    memory-deviation: {deviationOf: memory, period: 5m}
  autoscale:
    cpu: {resource: cpu, period: 1m, maxAge: 5m}
    memory: {resource: memory, period: 1m, maxAge: 5m}
  telegraf:
    cpu: {resource: cpu, period: 1m, maxAge: 5m}
    memory: {resource: memory, period: 1m, maxAge: 5m}
  metrics-server:
    cpu: {resource: cpu, period: 30s, maxAge: 5m}
    memory: {resource: memory, period: 30s, maxAge: 5m}
