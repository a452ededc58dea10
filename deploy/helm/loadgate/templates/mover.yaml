{{- include "loadgate.fillValues" . -}}
{{- if include "loadgate.moves" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "loadgate.metadata" (list $ "mover") | nindent 2 }}
{{- /* A dry run takes the same right as the real request. An admission policy lets the mover create no real pod. */}}
{{- include "loadgate.grant" (dict "root" $ "component" "mover" "rules" (list
  "{apiGroups: [''], resources: [nodes, pods], verbs: [list, watch]}"
  "{apiGroups: [''], resources: [namespaces], verbs: [get]}"
  "{apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}"
  "{apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]}"
  "{apiGroups: [''], resources: [pods, pods/eviction, events], verbs: [create]}")) }}
{{- include "loadgate.leaseRights" (list $ "mover") }}
{{- include "loadgate.sizeRights" (list $ "mover" "") }}
{{- $lease := include "loadgate.schedulerLease" . }}
{{- if and (eq .Values.mode "extender") (eq .Values.extender.schedulerName "default-scheduler") }}
{{- $lease = "kube-system/kube-scheduler" }}
{{- end }}
{{- with $lease }}
{{- include "loadgate.grant" (dict "root" $ "component" "mover" "name" "scheduler" "namespace" (ternary (dir .) $.Release.Namespace (contains "/" .)) "rules" (list
  (printf "{apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [%q], verbs: [get]}" (base .)))) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "loadgate.metadata" (list $ "mover") | nindent 2 }}
spec:
  replicas: {{ int .Values.mover.replicas }}
  selector:
    matchLabels:
      {{- include "loadgate.selector" (list $ "mover") | nindent 6 }}
  template:
    {{- include "loadgate.pod" (list $ "mover" dict) | nindent 4 }}
      containers:
        - name: mover
          {{- include "loadgate.image" . | nindent 10 }}
          command: [loadgate]
          args:
            - mover
            {{- include "loadgate.commonArgs" . | nindent 12 }}
            - "--listen={{ include "loadgate.address" (list $ 8084) }}"
            - --leader-elect
            - --namespace={{ .Release.Namespace }}
            - --lease-name={{ include "loadgate.lease" (list . "mover") }}
            - {{ include "loadgate.arg" (list "scheduler-name" (include "loadgate.schedulerName" .)) }}
            {{- with include "loadgate.schedulerLease" . }}
            - {{ include "loadgate.arg" (list "scheduler-lease" .) }}
            {{- end }}
            {{- range .Values.mover.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: ops, containerPort: 8084}
          {{- include "loadgate.probes" . | nindent 10 }}
          resources: {{ toJson .Values.mover.resources }}
          volumeMounts:
            {{- include "loadgate.policyMount" . | nindent 12 }}
      volumes:
        {{- include "loadgate.policyVolume" . | nindent 8 }}
{{- end }}
