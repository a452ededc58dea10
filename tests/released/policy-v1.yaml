apiVersion: loadgate.io/v1
kind: LoadPolicy
mode: shadow
selector: cluster="prod"
x-anchors: &every {period: 30s, maxAge: 2m}
metrics:
  cpu: {<<: *every, query: "cpu{$selector}", threshold: 70%, resource: cpu, window: 3m, weight: 2, nodeLabel: instance}
  swing: {query: swing, deviationOf: cpu}
  network: {query: network, threshold: 1e9}
scoring: {strategy: risk, target: 50%, margin: 2, sensitivity: 3, shortlist: 20}
pools:
  - {name: batch, nodeSelector: {pool: batch}, thresholds: {cpu: 90%}}
exempt: {daemonSets: false, namespaces: [kube-system], minPriority: 1000}
maxWait: 5m
autoscale: {after: 1m, hysteresis: 10%, minNodeAge: 15m}
