{{- include "loadgate.fillValues" . -}}
{{- $name := include "loadgate.name" . }}
{{- range $component := include "loadgate.components" . | splitList " " }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ $component }}-metrics
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "loadgate.labels" (list $ $component) | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "loadgate.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: ops, port: {{ get (dict "annotator" 8081 "router" 8083 "mover" 8084) $component | default 8082 }}, targetPort: ops}
{{- end }}
{{- if eq .Values.mode "extender" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "loadgate.metadata" (list $ "extender") | nindent 2 }}
spec:
  {{- with .Values.extender.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  # Each replica remembers only the pods that it has placed itself, so a scheduler should keep to one replica.
  sessionAffinity: ClientIP
  selector:
    {{- include "loadgate.selector" (list $ "extender") | nindent 4 }}
  ports:
    - {name: verbs, port: {{ int .Values.extender.service.port }}, targetPort: verbs}
{{- if .Values.extender.networkPolicy.enabled }}
{{- if not .Values.extender.networkPolicy.from }}
{{- fail "extender.networkPolicy.from is empty, which would admit everyone; list the scheduler's ipBlock or podSelector" }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "loadgate.metadata" (list $ "extender") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "loadgate.selector" (list $ "extender") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: verbs}]
      from: {{ toJson .Values.extender.networkPolicy.from }}
    - ports: [{port: ops}]
{{- end }}
{{- end }}
