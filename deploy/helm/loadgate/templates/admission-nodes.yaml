{{- if .Values.admissionPolicy.enabled }}
{{- $name := include "loadgate.globalName" (list $ "nodes") }}
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "loadgate.name" .) }}
{{- $release := include "loadgate.release" . }}
{{- $prefix := list $release "loadgate.io/" | compact | join "." }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "loadgate.labels" (list $ "annotator") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: only-loadgate
      expression: request.userInfo.username in ["{{ $account }}-annotator", "{{ $account }}-cleanup"]
  variables:
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    - message: loadgate may change only annotations under {{ $prefix }}
      expression: >-
        variables.annotations.all(key, key.startsWith("{{ $prefix }}")
          || (key in variables.oldAnnotations && variables.oldAnnotations[key] == variables.annotations[key]))
        && variables.oldAnnotations.all(key, key.startsWith("{{ $prefix }}") || key in variables.annotations)
    - message: loadgate may not change labels, finalizers or owners
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
    {{- if $release }}
    - message: loadgate may change no taint in a named release
      expression: object.spec.?taints == oldObject.spec.?taints
    {{- end }}
    - message: loadgate may change only its own NoSchedule taint
      expression: >-
        object.spec.?taints.orValue([]).filter(taint, taint.key != "{{ include "loadgate.taint" . }}")
          == oldObject.spec.?taints.orValue([]).filter(taint, taint.key != "{{ include "loadgate.taint" . }}")
        && object.spec.?taints.orValue([]).all(taint, taint.effect == "NoSchedule"
          || taint in oldObject.spec.?taints.orValue([]))
    - message: loadgate may change nothing in a Node's spec but its taint
      expression: >-
        object.spec.?unschedulable == oldObject.spec.?unschedulable
        && object.spec.?podCIDR == oldObject.spec.?podCIDR
        && object.spec.?podCIDRs == oldObject.spec.?podCIDRs
        && object.spec.?providerID == oldObject.spec.?providerID
        && object.spec.?externalID == oldObject.spec.?externalID
        && object.spec.?configSource == oldObject.spec.?configSource
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "loadgate.labels" (list $ "annotator") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
