{{/* The routing values. `helm upgrade --reuse-values` from a release without them brings no defaults, so here they are. */}}
{{- define "loadgate.routing" -}}
{{- $defaults := dict "enabled" true "namespaces" "labelled" "replicas" 2 "port" 10250 "hostNetwork" false "tls" (dict "secretName" "") "extraArgs" list
  "resources" (dict "requests" (dict "cpu" "50m" "memory" "96Mi") "limits" (dict "memory" "192Mi")) -}}
{{- range $key, $value := .Values.routing -}}
{{- $_ := set $defaults $key $value -}}
{{- end -}}
{{- toYaml $defaults -}}
{{- end -}}

{{/* The second scheduler's configuration, with the user's merged over it. */}}
{{- define "loadgate.mergedConfig" -}}
{{- mergeOverwrite (include "loadgate.schedulerConfig" . | fromYaml) .Values.scheduler.config | toYaml -}}
{{- end -}}

{{/* The Lease that tells whether our scheduler runs, as NAME or NAMESPACE/NAME. Empty if none does. */}}
{{- define "loadgate.schedulerLease" -}}
{{- $config := include "loadgate.mergedConfig" . | fromYaml -}}
{{- $election := $config.leaderElection | default dict -}}
{{- $served := false -}}
{{- range $config.profiles }}{{ $served = or $served (eq (toString .schedulerName) (include "loadgate.schedulerName" $)) }}{{ end -}}
{{- $overridden := regexMatch "--leader-elect(=false|-resource)" (join " " .Values.scheduler.extraArgs) -}}
{{- if and (eq .Values.mode "scheduler") $election.leaderElect $served (not $overridden) -}}
{{- if ne $election.resourceNamespace .Release.Namespace }}{{ $election.resourceNamespace }}/{{ end }}{{ $election.resourceName }}
{{- end -}}
{{- end -}}

{{/* Not empty if there is a router. The routing label is the live release's, so a named one has none. */}}
{{- define "loadgate.routes" -}}
{{- if and (include "loadgate.routing" . | fromYaml).enabled (include "loadgate.schedulerLease" .) (not (include "loadgate.release" .)) -}}
true
{{- end -}}
{{- end -}}

{{/* The components that have a Deployment, as words. */}}
{{- define "loadgate.components" -}}
annotator {{ .Values.mode }}{{ if include "loadgate.routes" . }} router{{ end }}
{{- end -}}
