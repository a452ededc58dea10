mode: scheduler
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
policy: null
prometheus:
  url: ""
  selector: ""
  timeout: 30s
  basicAuth:
    username: ""
    secretName: ""
    passwordKey: password
  bearerToken:
    secretName: ""
    key: token
    serviceAccount: false
  tls:
    ca:
      secretName: ""
      key: ca.crt
    clientCertSecretName: ""
    insecureSkipVerify: false
  headers: {}
  headersSecret:
    secretName: ""
    key: headers
annotator:
  replicas: 2
  patchRate: 200
  resources:
    requests: {cpu: 100m, memory: 160Mi}
    limits: {memory: 320Mi}
  serviceAccountAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  extraContainers: []
extender:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 192Mi}
    limits: {memory: 384Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  schedulerName: default-scheduler
  service:
    port: 8888
    clusterIP: ""
  tls:
    secretName: ""
    clientCASecretName: ""
  networkPolicy:
    enabled: false
    from: []
scheduler:
  name: loadgate
  replicas: 2
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  config: {}
  extraArgs: []
admissionPolicy:
  enabled: true
cleanup:
  enabled: true
logs:
  format: text # or json
  level: info
listenAddress: 0.0.0.0
monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
podDisruptionBudget:
  enabled: true
tolerations: []
nodeSelector: {}
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
fullnameOverride: ""
