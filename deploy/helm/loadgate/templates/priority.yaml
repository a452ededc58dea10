{{- include "loadgate.fillValues" . -}}
{{- if not .Values.priorityClassName }}
# No ordinary pod can evict loadgate's own. They evict nobody either.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "loadgate.globalName" (list $ "services") }}
  labels:
    {{- include "loadgate.labels" (list $ "priority") | nindent 4 }}
value: 1000000000
preemptionPolicy: Never
description: For loadgate's own pods.
---
{{- end }}
# The API server goes on renewing loadgate's Leases while it is overloaded, as it does the control plane's.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "loadgate.globalName" (list $ "leases") }}
  labels:
    {{- include "loadgate.labels" (list $ "priority") | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- range include "loadgate.components" . | splitList " " }}
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "loadgate.name" $ }}-{{ . }}, namespace: {{ $.Release.Namespace | quote }}}
        {{- end }}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: ["*"]}
