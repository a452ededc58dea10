{{- define "loadgate.name" -}}
{{- $default := ternary .Release.Name (printf "%s-loadgate" .Release.Name) (contains "loadgate" .Release.Name) -}}
{{- .Values.fullnameOverride | default $default | trunc 44 | trimSuffix "-" -}}
{{- end -}}

{{/* The scheduler that asks the extender. */}}
{{- define "loadgate.schedulerName" -}}
{{- ternary .Values.scheduler.name .Values.extender.schedulerName (eq .Values.mode "scheduler") -}}
{{- end -}}

{{/* These take (list $ component). */}}
{{- define "loadgate.selector" -}}
app.kubernetes.io/name: loadgate
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "loadgate.labels" -}}
{{ include "loadgate.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "loadgate.metadata" -}}
name: {{ include "loadgate.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "loadgate.labels" . | nindent 2 }}
{{- end -}}

{{/* Outside the release's namespace, names carry it, so that two releases cannot collide. */}}
{{- define "loadgate.globalName" -}}
{{ include "loadgate.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}
{{- end -}}

{{- define "loadgate.taint" -}}
status-taint.cluster-autoscaler.kubernetes.io/loadgate
{{- end -}}
