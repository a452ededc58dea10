preset: default
autoscale: {target: 80%, maxNodes: 40}
relief: {minReplicas: 2, disposableVolumes: [scratch]}
