policy:
  preset: default
  metrics:
    cpu: {threshold: 80%}
scheduler:
  config: {percentageOfNodesToScore: 0}
  skipAuthenticationLookup: true
routing:
  enabled: true
  namespaces: all
  replicas: 3
  port: 10260
  hostNetwork: true
  tls:
    secretName: router-certificate
  resources:
    requests: {cpu: 60m, memory: 96Mi}
    limits: {memory: 192Mi}
  extraArgs: [--log-level=debug]
