{{/* The policy file. A user's text goes through no template, so PromQL arrives as it was written. */}}
{{- define "loadgate.policy" -}}
{{- $policy := .Values.policy -}}
{{- $presets := list "default" "crane" "pack" "risk" "autoscale" "telegraf" "metrics-server" -}}
{{- if kindIs "invalid" $policy -}}
preset: default
{{- else if kindIs "map" $policy -}}
{{- if not (or $policy.metrics $policy.spec $policy.preset) -}}
{{- fail "policy has no metrics: a map must be a whole policy, or name the preset that it overrides, as in --set policy.preset=default" -}}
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

{{/* This is not empty if the policy names metrics-server, as its preset or as a source. */}}
{{- define "loadgate.usesMetricsServer" -}}
{{- regexFind "\"(preset|source)\":\" *metrics-server" (include "loadgate.policy" . | fromYaml | toJson) -}}
{{- end -}}

{{/* What `loadgate scheduler-config` prints for this policy; a test keeps the two alike. */}}
{{- define "loadgate.schedulerConfig" -}}
{{- $policy := include "loadgate.policy" . | fromYaml -}}
{{- $removed := and (hasKey $policy "scoring") (kindIs "invalid" $policy.scoring) -}}
{{- $strategy := dig "strategy" (ternary "" $policy.preset $removed) ($policy.scoring | default dict) -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {qps: 300, burst: 600}
leaderElection:
  leaderElect: true
  resourceName: {{ include "loadgate.lease" (list . "scheduler") }}
  resourceNamespace: {{ .Release.Namespace | quote }}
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
