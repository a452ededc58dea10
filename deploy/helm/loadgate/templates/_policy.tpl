{{/* The policy file. A user's text goes through no template, so PromQL arrives as it was written. */}}
{{- define "loadgate.policy" -}}
{{- $policy := .Values.policy -}}
{{- $presets := list "default" "crane" "pack" "risk" "autoscale" "telegraf" "metrics-server" -}}
{{- if kindIs "invalid" $policy -}}
preset: default
{{- else if kindIs "map" $policy -}}
{{- if not (or $policy.metrics $policy.spec $policy.preset) -}}
{{- fail "policy has no metrics: a map must be a whole policy, or have a preset to go over, as in --set policy.preset=default" -}}
{{- end -}}
{{- toYaml (ternary $policy (merge (deepCopy $policy) (dict "apiVersion" "loadgate.io/v1" "kind" "LoadPolicy")) (hasKey $policy "preset")) -}}
{{- else if has (trim $policy) $presets -}}
preset: {{ trim $policy }}
{{- else if contains ":" $policy -}}
{{- $policy -}}
{{- else -}}
{{- fail (printf "policy %q is not a preset (%s); give a file with --set-file policy=FILE" (trunc 80 $policy) (join ", " $presets)) -}}
{{- end -}}
{{- end -}}

{{/*
The sources that the policy uses, as words. It repeats what the presets measure and how overrides change that; a test
keeps it alike. A file that Helm cannot read is taken to have queries.
*/}}
{{- define "loadgate.sources" -}}
{{- $policy := include "loadgate.policy" . | fromYaml -}}
{{- $preset := $policy.preset | default "" | toString -}}
{{- $inherited := ternary "metrics-server" "prometheus" (eq $preset "metrics-server") -}}
{{- $names := get (dict "" list "risk" (list "cpu" "memory" "cpu-deviation" "memory-deviation")
  "crane" (list "cpu_usage_avg_5m" "cpu_usage_max_avg_1h" "cpu_usage_max_avg_1d" "mem_usage_avg_5m" "mem_usage_max_avg_1h" "mem_usage_max_avg_1d")) $preset -}}
{{- $sections := dict -}}
{{- range ternary (list "cpu" "memory") $names (kindIs "string" $names) }}{{ $_ := set $sections . dict }}{{ end -}}
{{- if kindIs "map" $policy.metrics }}{{ range $name, $metric := $policy.metrics }}{{ $_ := set $sections $name $metric }}{{ end }}{{ end -}}
{{- if hasKey $policy "sizes" }}{{ $_ := set $sections " sizes" $policy.sizes }}
{{- else if and $preset (ne $preset "telegraf") }}{{ $_ := set $sections " sizes" dict }}{{ end -}}
{{- $sources := list -}}
{{- range $section := $sections -}}
{{- if kindIs "map" $section -}}
{{- $queries := or $section.query $section.cpu $section.memory -}}
{{- $sources = append $sources ($section.source | default (ternary "prometheus" $inherited (not (empty $queries))) | toString) -}}
{{- end -}}
{{- end -}}
{{- $sources | default (list "prometheus") | uniq | sortAlpha | join " " -}}
{{- end -}}

{{/* What `loadgate scheduler-config` prints for this policy; a test keeps the two alike. */}}
{{- define "loadgate.schedulerConfig" -}}
{{- $policy := include "loadgate.policy" . | fromYaml -}}
{{- $removed := and (hasKey $policy "scoring") (kindIs "invalid" $policy.scoring) -}}
{{- $strategy := dig "strategy" (ternary "" $policy.preset $removed) ($policy.scoring | default dict) -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: {{ include "loadgate.lease" (list . "scheduler") }}
  resourceNamespace: {{ .Release.Namespace | quote }}
percentageOfNodesToScore: 1
profiles:
  - schedulerName: {{ include "loadgate.schedulerName" . | quote }}
    {{- if and (eq (toString $strategy) "pack") (ne (toString $policy.mode) "shadow") }}
    plugins:
      score:
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
    pluginConfig:
      - name: PodTopologySpread
        args: {defaultingType: List, defaultConstraints: []}
    {{- end }}
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 4
    nodeCacheCapable: true
    ignorable: true
    httpTimeout: 1s
{{- end -}}
