{{/*
Gives every value that was left empty its default. Helm drops such a value, and a template cannot read values.yaml, so
files/defaults.yaml repeats it. Inside a map of Kubernetes' own, such as resources, null still removes a key.
*/}}
{{- define "loadgate.fillValues" -}}
{{- include "loadgate.fill" (list .Values (.Files.Get "files/defaults.yaml" | fromYaml)) -}}
{{- end -}}

{{- define "loadgate.fill" -}}
{{- $values := first . -}}
{{- range $key, $default := last . -}}
{{- if or (not (hasKey $values $key)) (kindIs "invalid" (get $values $key)) -}}
{{- $_ := set $values $key $default -}}
{{- else if and (kindIs "map" $default) (not (has $key (list "resources" "labels" "podSecurityContext" "securityContext"))) -}}
{{- include "loadgate.fill" (list (get $values $key) $default) -}}
{{- end -}}
{{- end -}}
{{- end -}}
