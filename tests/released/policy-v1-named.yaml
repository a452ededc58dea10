apiVersion: loadgate.io/v1
kind: LoadPolicy
name: trial
metrics:
  queue:
    query: runqueue_per_core
    threshold: 100%
