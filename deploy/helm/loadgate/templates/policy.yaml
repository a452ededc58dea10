{{- include "loadgate.fillValues" . -}}
{{- include "loadgate.checkPolicy" . }}
{{- $policy := include "loadgate.policy" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "loadgate.metadata" (list $ "policy") | nindent 2 }}
  # Commands such as `loadgate status` read these annotations.
  annotations:
    loadgate.io/scheduler-name: {{ include "loadgate.schedulerName" . | quote }}
    {{- with include "loadgate.release" . }}
    loadgate.io/name: {{ quote . }}
    {{- end }}
    loadgate.io/scheduler-lease: {{ include "loadgate.schedulerLease" . | quote }}
    {{- if include "loadgate.routes" . }}
    loadgate.io/routing: {{ .Values.routing.namespaces }}
    {{- end }}
    loadgate.io/selector: {{ toJson .Values.prometheus.selector }}
{{- if regexMatch "[\\x00\\x{FEFF}\\x{FFFD}\\x{7f}-\\x{9f}]" $policy }}
# The file is not plain UTF-8, so it is passed on byte for byte.
binaryData:
  policy.yaml: {{ b64enc $policy }}
{{- else }}
data:
  policy.yaml: {{ toJson $policy }}
{{- end }}
