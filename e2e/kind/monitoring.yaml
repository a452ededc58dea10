# The least that the tests need on kind: node-exporter, and a Prometheus that scrapes it and cAdvisor.
apiVersion: v1
kind: Namespace
metadata: {name: monitoring}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-exporter, namespace: monitoring}
spec:
  selector:
    matchLabels: {app: node-exporter}
  template:
    metadata:
      labels: {app: node-exporter}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - {name: node-exporter, image: "prom/node-exporter:v1.9.1"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: prometheus}
rules:
  - {apiGroups: [""], resources: [nodes, nodes/metrics], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: prometheus}
subjects: [{kind: ServiceAccount, name: default, namespace: monitoring}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prometheus, namespace: monitoring}
data:
  prometheus.yml: |
    global: {scrape_interval: 10s}
    scrape_configs:
      - job_name: node-exporter
        kubernetes_sd_configs: [{role: node}]
        relabel_configs:
          - {source_labels: [__address__], regex: "(.*):10250", replacement: "$1:9100", target_label: __address__}
      - job_name: cadvisor
        kubernetes_sd_configs: [{role: node}]
        scheme: https
        metrics_path: /metrics/cadvisor
        tls_config: {insecure_skip_verify: true}
        authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: prometheus, namespace: monitoring}
spec:
  selector:
    matchLabels: {app: prometheus}
  template:
    metadata:
      labels: {app: prometheus}
    spec:
      containers:
        - name: prometheus
          image: prom/prometheus:v3.5.0
          volumeMounts: [{name: configuration, mountPath: /etc/prometheus}]
      volumes:
        - {name: configuration, configMap: {name: prometheus}}
---
apiVersion: v1
kind: Service
metadata: {name: prometheus, namespace: monitoring}
spec:
  selector: {app: prometheus}
  ports: [{port: 9090}]
