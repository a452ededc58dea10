preset: default
metrics:
  cpu:
    nodeSelector:
      matchLabels: {kubernetes.io/os: linux}
      matchExpressions:
        - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
pools:
  - name: gpu
    nodeSelector:
      matchExpressions: [{key: nvidia.com/gpu.present, operator: Exists}]
    thresholds: {cpu: 90%}
