{{/* The second scheduler's configuration, with the user's merged over it. */}}
{{- define "loadgate.mergedConfig" -}}
{{- mergeOverwrite (include "loadgate.schedulerConfig" . | fromYaml) .Values.scheduler.config | toYaml -}}
{{- end -}}

{{/* The Lease that tells whether loadgate's scheduler runs, as NAME or NAMESPACE/NAME. It is empty if there is none. */}}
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

{{/* This is not empty if there is a router. The routing label belongs to the unnamed release, so a named one has none. */}}
{{- define "loadgate.routes" -}}
{{- $routing := required "the values have no routing section; upgrade with --reset-then-reuse-values in place of --reuse-values" .Values.routing -}}
{{- if and $routing.enabled (include "loadgate.schedulerLease" .) (not (include "loadgate.release" .)) -}}
true
{{- end -}}
{{- end -}}

{{/* The components that have a Deployment, separated by spaces. */}}
{{- define "loadgate.components" -}}
annotator {{ .Values.mode }}{{ if include "loadgate.routes" . }} router{{ end }}
{{- end -}}
