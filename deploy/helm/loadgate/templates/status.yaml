{{- include "loadgate.fillValues" . -}}
{{- /* The services fill these in. They may not create them, so one that is stopping cannot leave any behind. */}}
{{- $stem := include "loadgate.named" (list . "loadgate") }}
{{- $writers := dict "annotator" (list "annotator-status") .Values.mode (list "extender-status" "shadow") }}
{{- range $component, $suffixes := $writers }}
{{- $names := list }}
{{- range $suffixes }}
{{- $names = append $names (printf "%s-%s" $stem .) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ last $names }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "loadgate.labels" (list $ "status") | nindent 4 }}
{{- end }}
{{- include "loadgate.grant" (dict "root" $ "component" $component "name" "status" "namespace" $.Release.Namespace "rules" (list
  (printf "{apiGroups: [''], resources: [configmaps], resourceNames: [%s], verbs: [get, patch]}" (join ", " $names)))) }}
{{- end }}
