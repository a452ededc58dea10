# The default policy from metrics-server, with no need for Prometheus.
apiVersion: loadgate.io/v1
kind: LoadPolicy
metrics:
  cpu:
    source: metrics-server
    resource: cpu
    threshold: 70%
    weight: 2.5
    period: 30s
    maxAge: 5m
    window: 5m
  memory:
    # The working set, which includes active file cache. The kubelet evicts by the same figure.
    source: metrics-server
    resource: memory
    threshold: 85%
    period: 30s
    maxAge: 5m
    window: 2m
sizes:
  source: metrics-server
  period: 2m
  window: 5m
  maxAge: 7d
waits: batch
maxWait: 5m
