# With `scheduler`, the chart runs a second kube-scheduler with the extender beside it, which works on every cluster.
# With `extender`, it runs only the extender, for a kube-scheduler that you configure yourself.
mode: scheduler

image:
  # Required. Build the image from deploy/Dockerfile, and push it to a registry of yours.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  # As in a pod's spec.
  pullPolicy: IfNotPresent
# As in a pod's spec.
imagePullSecrets: []

# A preset's name, a map, or a file that is given with `--set-file`. Without it, the preset `default` is used.
policy: null

prometheus:
  # Required if the policy has a query. Give its scheme and any path prefix.
  url: ""
  # Label matchers for `$selector` in queries, such as `cluster="prod"`. They override the policy's.
  selector: ""
  # The time limit for one query.
  timeout: 30s
  # For basic auth. Every secretName is an existing Secret in the release's namespace.
  basicAuth:
    username: ""
    secretName: ""
    passwordKey: password
  bearerToken:
    # The Secret with a bearer token, and its key.
    secretName: ""
    key: token
    # Sends the annotator's own ServiceAccount token instead, as OpenShift expects.
    serviceAccount: false
  tls:
    # A private CA.
    ca:
      secretName: ""
      key: ca.crt
    # A kubernetes.io/tls Secret with a client certificate.
    clientCertSecretName: ""
    # Does not verify the server.
    insecureSkipVerify: false
  # Headers that are not secret, such as `X-Scope-OrgID: prod`.
  headers: {}
  # Secret headers, with one `Name: value` on each line.
  headersSecret:
    secretName: ""
    key: headers

annotator:
  # One replica leads, and the others stand by.
  replicas: 2
  # The most Node patches to send per second.
  patchRate: 200
  # Under `autoscale`, pods of this image ask the autoscaler for nodes.
  placeholderImage: registry.k8s.io/pause:3.10
  # Set no CPU limit, because throttling would delay the renewal of its Lease.
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 384Mi}
  # For example, for a cloud role.
  serviceAccountAnnotations: {}
  # Added to the annotator's pod.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  # Sidecars, such as a signing proxy for a managed Prometheus.
  extraContainers: []

extender:
  # For mode `extender`. In mode `scheduler`, there is one extender beside each scheduler.
  replicas: 2
  # Set no CPU limit, because the scheduler waits for the extender.
  resources:
    requests: {cpu: 250m, memory: 192Mi}
    limits: {memory: 384Mi}
  # Added to the extender's pod.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  # The scheduler that calls the extender, for reports and alerts. From here on, its values are for mode `extender`.
  schedulerName: default-scheduler
  # Where that scheduler reaches it. Set a fixed address if it cannot resolve Service names.
  service:
    port: 8888
    clusterIP: ""
  tls:
    # A kubernetes.io/tls Secret. Without it, the extender serves plain HTTP.
    secretName: ""
    # A Secret whose ca.crt must have signed the scheduler's client certificate.
    clientCASecretName: ""
  # Without a client CA or a NetworkPolicy, only pods of these namespaces or on the host network may call the extender.
  callersNamespaces: [kube-system]
  # Who may call the extender. A scheduler on the host network needs its nodes' ipBlock.
  networkPolicy:
    enabled: false
    from: []

# For mode `scheduler`.
scheduler:
  # The schedulerName that routed pods get. If the policy has a name, that is added to the default.
  name: loadgate
  # One replica leads, and the others stand by.
  replicas: 2
  image:
    # The image of kube-scheduler.
    repository: registry.k8s.io/kube-scheduler
    # By default, the cluster's version. Pin it, as in `v1.33.5`, if you render the chart offline.
    tag: ""
  # For kube-scheduler, which needs as much as your cluster's own.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # Merged over the generated KubeSchedulerConfiguration. Any `extenders` are asked before loadgate's.
  config: {}
  # Added to kube-scheduler's flags.
  extraArgs: []
  # The timing of kube-scheduler's probes.
  probes:
    startup: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 60}
    readiness: {periodSeconds: 10, timeoutSeconds: 5}
    liveness: {periodSeconds: 10, timeoutSeconds: 10}
  # Puts no RoleBinding in kube-system, which GKE Autopilot forbids. Its metrics then take no client certificate.
  skipAuthenticationLookup: false

routing:
  # Runs the router, which sends new pods to loadgate's scheduler while that runs.
  enabled: true
  # With `labelled`, it routes namespaces that are labelled `enabled`. With `all`, it routes all that are not `disabled`.
  namespaces: labelled
  # All replicas serve.
  replicas: 2
  # The firewall of a private GKE cluster lets the API server reach this port.
  port: 10250
  # For an API server that cannot reach pod addresses. It needs another port.
  hostNetwork: false
  tls:
    # A Secret with tls.crt, tls.key and ca.crt for the router's Service. Without it, the routers make and renew one.
    secretName: ""
  # Set no CPU limit, because the API server waits for the router.
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {memory: 256Mi}
  # Added to the router's flags.
  extraArgs: []

mover:
  # The mover runs only if the policy has `relief`. Nothing depends on it, so one replica is enough.
  replicas: 1
  # For the mover's container.
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 384Mi}
  # Added to the mover's flags.
  extraArgs: []

admissionPolicy:
  # Adds ValidatingAdmissionPolicies, which limit each service to the fields that it needs to change.
  enabled: true

cleanup:
  # On an uninstall, removes everything that loadgate wrote in the cluster.
  enabled: true

# As `--log-format` and `--log-level`.
logs:
  format: text
  level: info

# Where pods listen. Both `0.0.0.0` and `::` mean every IPv4 and IPv6 address.
listenAddress: 0.0.0.0

monitoring:
  # A ServiceMonitor for the Prometheus operator, which often selects it by a label.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # The alerts, for the same operator. Each links to its section of the page that you host at `runbookUrl`.
  prometheusRule:
    enabled: false
    runbookUrl: docs/how-to/alerts.md
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

podDisruptionBudget:
  # Adds a budget for each of loadgate's Deployments.
  enabled: true

# The timing of the probes of loadgate's own services. A frozen extender slows every pod until it is killed.
probes:
  startup: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 150}
  readiness: {periodSeconds: 5, timeoutSeconds: 3}
  liveness: {periodSeconds: 3, timeoutSeconds: 3, failureThreshold: 3, terminationGracePeriodSeconds: 2}

# For all of loadgate's pods. They always select Linux nodes, and tolerate the taint that release 0.3.0 may have left.
tolerations: []
nodeSelector: {}
affinity: {}
podAnnotations: {}
podLabels: {}
# By default, each Deployment is spread over nodes and zones where possible.
topologySpreadConstraints: []
# By default, the chart's own PriorityClass, which no ordinary pod can preempt.
priorityClassName: ""
# They meet the `restricted` profile. On OpenShift the two ids are left out, so that it can assign its own.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# The prefix of every object's name. By default, the release's name, with `-loadgate` added if it lacks that.
fullnameOverride: ""
