{{- include "loadgate.fillValues" . -}}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "loadgate.metadata" (list $ "metrics") | nindent 2 }}
    {{- range $key, $value := $monitoring.serviceMonitor.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: loadgate
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  endpoints:
    - port: ops
      interval: {{ $monitoring.serviceMonitor.interval | quote }}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
{{- $link := printf "runbook_url: %s${1}\"" (toJson $monitoring.prometheusRule.runbookUrl | trimSuffix "\"" | replace "$" "$$") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "loadgate.metadata" (list $ "alerts") | nindent 2 }}
    {{- range $key, $value := $monitoring.prometheusRule.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  {{- regexReplaceAll "runbook_url: docs/how-to/alerts.md(#.*)" (.Files.Get "files/alerts.yaml") $link | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "loadgate.metadata" (list $ "dashboard") | nindent 2 }}
    {{- range $key, $value := $monitoring.dashboard.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
data:
  loadgate.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
