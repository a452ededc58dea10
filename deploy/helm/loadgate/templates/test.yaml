{{- include "loadgate.fillValues" . -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "loadgate.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  {{- $pod := include "loadgate.pod" (list $ "test" dict) | fromYaml }}
  labels: {{ toJson $pod.metadata.labels }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
    {{- toYaml $pod.metadata.annotations | nindent 4 }}
spec:
  {{- omit $pod.spec "serviceAccountName" "topologySpreadConstraints" | toYaml | nindent 2 }}
  automountServiceAccountToken: false
  restartPolicy: Never
  containers:
    - name: test
      {{- include "loadgate.image" . | nindent 6 }}
      command: [loadgate]
      args:
        - probe
        - --extender-url=http://{{ include "loadgate.name" . }}-{{ .Values.mode }}-metrics.{{ .Release.Namespace }}.svc:8082
      resources: {{ toJson .Values.routing.resources }}
