{{- include "loadgate.fillValues" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "loadgate.metadata" (list $ "annotator") | nindent 2 }}
  annotations: {{ toJson .Values.annotator.serviceAccountAnnotations }}
{{- include "loadgate.grant" (dict "root" $ "component" "annotator" "rules" (list
  "{apiGroups: [''], resources: [nodes], verbs: [get, list, watch, patch]}"
  "{apiGroups: [''], resources: [pods], verbs: [list, watch]}")) }}
{{- if include "loadgate.usesMetricsServer" . }}
{{- include "loadgate.grant" (dict "root" $ "component" "annotator" "name" "usage" "rules" (list
  "{apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}")) }}
{{- end }}
{{- include "loadgate.leaseRights" (list $ "annotator") }}
{{- include "loadgate.eventRights" (list $ "annotator") }}
{{- include "loadgate.strandedRights" (list $ "annotator") }}
{{- include "loadgate.sizeRights" (list $ "annotator" "create, patch") }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "loadgate.metadata" (list $ .Values.mode) | nindent 2 }}
{{- include "loadgate.sizeRights" (list $ .Values.mode "") }}
{{- if eq .Values.mode "scheduler" }}
{{- /* The extender shares this account, and needs only one thing beyond the scheduler's rights: to reserve a node. */}}
{{- include "loadgate.grant" (dict "root" $ "component" "scheduler" "role" "system:kube-scheduler") }}
{{- include "loadgate.grant" (dict "root" $ "component" "scheduler" "name" "volumes" "role" "system:volume-scheduler") }}
{{- if not (include "loadgate.release" .) }}
{{- include "loadgate.grant" (dict "root" $ "component" "scheduler" "name" "reservations" "rules" (list
  "{apiGroups: [''], resources: [nodes, pods], verbs: [patch]}")) }}
{{- end }}
{{- if not .Values.scheduler.skipAuthenticationLookup }}
{{- include "loadgate.grant" (dict "root" $ "component" "scheduler" "name" "authentication" "namespace" "kube-system" "role" "extension-apiserver-authentication-reader") }}
{{- end }}
{{- include "loadgate.leaseRights" (list $ "scheduler") }}
{{- else }}
{{- include "loadgate.grant" (dict "root" $ "component" "extender" "rules" (list
  "{apiGroups: [''], resources: [nodes, pods], verbs: [list, watch]}"
  "{apiGroups: [''], resources: [pods], verbs: [get]}"
  "{apiGroups: [''], resources: [events], verbs: [create]}"
  "{apiGroups: [''], resources: [pods/status], verbs: [patch]}")) }}
{{- end }}
