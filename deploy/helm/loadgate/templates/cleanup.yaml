{{- include "loadgate.fillValues" . -}}
{{- if .Values.cleanup.enabled }}
{{- $annotator := printf "%s-annotator" (include "loadgate.name" .) }}
{{- $job := printf "%s-cleanup" (include "loadgate.name" .) }}
{{- $beside := eq .Values.mode "scheduler" }}
{{- $scheduler := ternary (printf "%s-scheduler" (include "loadgate.name" .)) "" $beside }}
{{- $leases := list (include "loadgate.lease" (list . "annotator")) (ternary (include "loadgate.lease" (list . "scheduler")) "" $beside) (include "loadgate.lease" (list . "mover")) | compact }}
{{- $mover := ternary "" (printf "%s-mover" (include "loadgate.name" .)) (empty (include "loadgate.moves" .)) }}
{{- $webhook := include "loadgate.webhookName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "loadgate.metadata" (list $ "cleanup") | nindent 2 }}
{{- include "loadgate.grant" (dict "root" $ "component" "cleanup" "rules" (list
  "{apiGroups: [''], resources: [nodes], verbs: [get, list, patch]}")) }}
{{- include "loadgate.grant" (dict "root" $ "component" "cleanup" "name" "stop" "namespace" .Release.Namespace "rules" (list
  (printf "{apiGroups: [apps], resources: [deployments/scale], resourceNames: [%s], verbs: [patch]}" (list $annotator $scheduler $mover | compact | join ", "))
  (printf "{apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [%s], verbs: [delete]}" (join ", " $leases))
  (printf "{apiGroups: [''], resources: [configmaps], resourceNames: [%s-pause], verbs: [delete]}" (include "loadgate.named" (list . "loadgate")))
  (printf "{apiGroups: [apps], resources: [deployments], resourceNames: [%s], verbs: [get]}" $annotator)
  (printf "{apiGroups: [batch], resources: [jobs], resourceNames: [%s], verbs: [get]}" $job)
  "{apiGroups: [''], resources: [pods], verbs: [list]}")) }}
{{- if eq .Values.mode "scheduler" }}
{{- include "loadgate.grant" (dict "root" $ "component" "cleanup" "name" "dependants" "rules" (list
  "{apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets], verbs: [list]}"
  "{apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list]}"
  "{apiGroups: [''], resources: [replicationcontrollers, pods], verbs: [list]}"
  "{apiGroups: [''], resources: [events], verbs: [create]}"
  (printf "{apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [%s], verbs: [delete]}" $webhook))) }}
{{- end }}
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
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  # If this Job is applied as a plain object it does nothing, and it must be gone before the next apply.
  ttlSecondsAfterFinished: 300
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
            - --hook-job={{ $job }}
            {{- with $mover }}
            - --stop-mover={{ . }}
            {{- end }}
            {{- if eq .Values.mode "scheduler" }}
            - --scheduler-name={{ include "loadgate.schedulerName" . }}
            - --stop-scheduler={{ $scheduler }}
            {{- end }}
            {{- range $leases }}
            - --delete-lease={{ . }}
            {{- end }}
            {{- if include "loadgate.routes" . }}
            - --delete-webhook={{ $webhook }}
            {{- end }}
          resources: {{ toJson .Values.annotator.resources }}
{{- end }}
