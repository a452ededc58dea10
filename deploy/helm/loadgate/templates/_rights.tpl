{{/*
Binds a component's ServiceAccount to a role. Takes a dict: root, component, name (a suffix), namespace (absent for
the whole cluster), and either rules, for a new role, or role, the name of an existing one.
*/}}
{{- define "loadgate.grant" -}}
{{- $pair := list .root .component }}
{{- $name := include "loadgate.globalName" (list .root (list .component .name | compact | join "-")) }}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- if .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "loadgate.labels" $pair | nindent 4 }}
rules:
  {{- range .rules }}
  - {{ . }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "loadgate.labels" $pair | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .role | default $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "loadgate.name" .root }}-{{ .component }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}

{{/* Takes (list $ component). Kubernetes cannot limit create by name. */}}
{{- define "loadgate.leaseRights" -}}
{{- $lease := include "loadgate.lease" . }}
{{- include "loadgate.grant" (dict "root" (first .) "component" (last .) "name" "lease" "namespace" (first .).Release.Namespace "rules" (list
  "{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}"
  (printf "{apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [%s], verbs: [get, update]}" $lease))) }}
{{- end -}}

{{/* Events about Nodes live in the default namespace. */}}
{{- define "loadgate.eventRights" -}}
{{- include "loadgate.grant" (dict "root" (first .) "component" (last .) "name" "events" "namespace" "default" "rules" (list
  "{apiGroups: [''], resources: [events], verbs: [create]}")) }}
{{- end -}}

{{/*
The table of learned sizes. Takes (list $ component verbs), where verbs are those beyond reading, if any. Kubernetes
cannot limit a list by label, so reading covers the release's namespace. Writing is limited to the table's own names.
*/}}
{{- define "loadgate.sizeRights" -}}
{{- $rules := list (printf "{apiGroups: [''], resources: [configmaps], verbs: [%s]}" (ternary "list" "list, watch" (eq (index . 1) "cleanup"))) }}
{{- $names := list }}
{{- $stem := include "loadgate.named" (list (first .) "loadgate") }}
{{- range until 16 }}{{ $names = append $names (printf "%s-sizes-%d" $stem .) }}{{ end }}
{{- with last . }}
{{- $rules = append $rules (printf "{apiGroups: [''], resources: [configmaps], resourceNames: [%s], verbs: [%s]}" (join ", " $names) .) }}
{{- end }}
{{- include "loadgate.grant" (dict "root" (first .) "component" (index . 1) "name" "sizes" "namespace" (first .).Release.Namespace "rules" $rules) }}
{{- end -}}

{{/* The permissions to see that loadgate's scheduler is down, and to put Events on its pending pods. Takes (list $ component). */}}
{{- define "loadgate.strandedRights" -}}
{{- $root := first . }}{{ $component := last . }}
{{- with include "loadgate.schedulerLease" $root }}
{{- $namespace := ternary (dir .) $root.Release.Namespace (contains "/" .) }}
{{- include "loadgate.grant" (dict "root" $root "component" $component "name" "scheduler" "namespace" $namespace "rules" (list
  (printf "{apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [%q], verbs: [get]}" (base .)))) }}
{{- include "loadgate.grant" (dict "root" $root "component" $component "name" "stranded" "rules" (list
  "{apiGroups: [''], resources: [events], verbs: [create]}")) }}
{{- end }}
{{- end -}}
