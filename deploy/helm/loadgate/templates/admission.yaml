{{- include "loadgate.fillValues" . -}}
{{- /* RBAC cannot limit a patch to some fields, so these policies do. */}}
{{- if .Values.admissionPolicy.enabled }}
{{- $release := include "loadgate.release" . }}
{{- $prefix := list $release "loadgate.io/" | compact | join "." }}
{{- $taints := ternary list (list (include "loadgate.taint" .) (include "loadgate.reservation" .)) (not (empty $release)) }}
{{- $core := dict "apiGroups" (list "") }}
{{- include "loadgate.admissionPolicy" (dict "root" $ "component" "annotator" "name" "nodes"
  "accounts" (list "annotator" "cleanup" "scheduler") "resource" (merge (dict "resources" (list "nodes")) $core)
  "validations" (include "loadgate.guardNodes" (dict "prefix" $prefix "taints" $taints))) }}
{{- if eq .Values.mode "extender" }}
{{- include "loadgate.admissionPolicy" (dict "root" $ "component" "extender" "name" "pods"
  "accounts" (list "extender") "resource" (merge (dict "resources" (list "pods/status")) $core)
  "validations" (include "loadgate.guardPodStatus" $prefix)) }}
{{- else }}
{{- /* Beside loadgate's scheduler, the extender shares an account that may change any pod's status anyway. */}}
{{- include "loadgate.admissionPolicy" (dict "root" $ "component" "scheduler" "name" "pods"
  "accounts" (list "scheduler") "resource" (merge (dict "resources" (list "pods")) $core)
  "validations" (include "loadgate.guardPods" .)) }}
{{- end }}
{{- if include "loadgate.moves" . }}
{{- include "loadgate.admissionPolicy" (dict "root" $ "component" "mover" "name" "dry-runs"
  "accounts" (list "mover") "resource" (merge (dict "resources" (list "pods") "operations" (list "CREATE")) $core)
  "validations" "- {message: loadgate may create a pod only in a dry run, expression: request.dryRun}") }}
{{- end }}
{{- if include "loadgate.routes" . }}
{{- include "loadgate.admissionPolicy" (dict "root" $ "component" "router" "name" "webhook"
  "accounts" (list "router")
  "resource" (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations"))
  "validations" (include "loadgate.guardWebhook" .)) }}
{{- end }}
{{- end }}
