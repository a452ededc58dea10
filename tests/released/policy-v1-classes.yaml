preset: default
metrics:
  cpu:
    source: metrics-server
  memory:
    ceiling: 95%
  gpu:
    query: gpu_busy
    nodeSelector: {accelerator: nvidia}
sizes:
  source: metrics-server
classes:
  - name: gpu-jobs
    podSelector: {tier: training}
    namespaces: [ml]
    requests: [nvidia.com/gpu]
    thresholds: {gpu: 90%}
    maxWait: 30m
maxWait: null
