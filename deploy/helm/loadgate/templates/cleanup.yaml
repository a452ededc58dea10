{{- if .Values.cleanup.enabled }}
{{- $annotator := printf "%s-annotator" (include "loadgate.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "loadgate.metadata" (list $ "cleanup") | nindent 2 }}
{{- include "loadgate.grant" (dict "root" $ "component" "cleanup" "rules" (list
  "{apiGroups: [''], resources: [nodes], verbs: [get, list, patch]}")) }}
{{- include "loadgate.grant" (dict "root" $ "component" "cleanup" "name" "stop" "namespace" .Release.Namespace "rules" (list
  (printf "{apiGroups: [apps], resources: [deployments/scale], resourceNames: [%s], verbs: [patch]}" $annotator)
  "{apiGroups: [''], resources: [pods], verbs: [list]}")) }}
{{- include "loadgate.eventRights" (list $ "cleanup") }}
{{- include "loadgate.sizeRights" (list $ "cleanup" "delete") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "loadgate.metadata" (list $ "cleanup") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 280
  template:
    {{- include "loadgate.pod" (list $ "cleanup" dict) | nindent 4 }}
      restartPolicy: Never
      containers:
        - name: cleanup
          {{- include "loadgate.image" . | nindent 10 }}
          command: [loadgate]
          args:
            - cleanup
            - --namespace={{ .Release.Namespace }}
            - --name={{ include "loadgate.release" . }}
            - --stop-deployment={{ $annotator }}
          resources: {{ toJson .Values.annotator.resources }}
{{- end }}
