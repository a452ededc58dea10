{{- include "loadgate.fillValues" . -}}
{{- /* The services fill these in. They may not create them, so one that is stopping cannot leave any behind. */}}
{{- $stem := include "loadgate.named" (list . "loadgate") }}
{{- $writers := dict "annotator" (list "annotator-status") .Values.mode (list "extender-status" "shadow") }}
{{- if include "loadgate.moves" . }}{{ $_ := set $writers "mover" (list "mover-status" "moves") }}{{ end }}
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
{{- $rules := list (printf "{apiGroups: [''], resources: [configmaps], resourceNames: [%s], verbs: [get, patch]}" (join ", " $names)) }}
{{- if eq $component "mover" }}
{{- $rules = append $rules (printf "{apiGroups: [''], resources: [configmaps], resourceNames: [%s-extender-status], verbs: [get]}" $stem) }}
{{- end }}
{{- include "loadgate.grant" (dict "root" $ "component" $component "name" "status" "namespace" $.Release.Namespace "rules" $rules) }}
{{- end }}
