apiVersion: loadgate.io/v1
kind: LoadPolicy
metrics:
  cpu: {query: cpu, resource: cpu}
sizes:
  cpu: pod_cores{$selector}
  memory: pod_bytes
  period: 1m
  window: 3m
  maxAge: 2d
