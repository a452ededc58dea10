{{- include "loadgate.fillValues" . -}}
{{- if .Values.podDisruptionBudget.enabled }}
{{- range $component := include "loadgate.components" . | splitList " " }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "loadgate.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "loadgate.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
