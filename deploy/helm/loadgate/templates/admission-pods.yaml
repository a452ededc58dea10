{{- /* Beside loadgate's scheduler, the extender shares an account that may change any pod's status anyway. */}}
{{- if and .Values.admissionPolicy.enabled (eq .Values.mode "extender") }}
{{- $name := include "loadgate.globalName" (list $ "pods") }}
{{- $prefix := list (include "loadgate.release" .) "loadgate.io" | compact | join "." }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "loadgate.labels" (list $ "extender") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: only-loadgate
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "loadgate.name" . }}-extender"
  variables:
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: status, expression: "dyn(object.status)"}
    - {name: oldStatus, expression: "dyn(oldObject.status)"}
  validations:
    - message: loadgate may change only a pod that has no node
      expression: oldObject.spec.?nodeName.orValue("") == ""
    - message: loadgate may change only the annotations {{ $prefix }}/recalled and {{ $prefix }}/refused-at
      expression: >-
        variables.annotations.all(key, key in ["{{ $prefix }}/recalled", "{{ $prefix }}/refused-at"]
          || (key in variables.oldAnnotations && variables.oldAnnotations[key] == variables.annotations[key]))
        && variables.oldAnnotations.all(key, key in variables.annotations)
    - message: loadgate may not change labels or finalizers
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
    - message: loadgate may change nothing in a pod's status but nominatedNodeName
      expression: >-
        variables.status.all(key, key == "nominatedNodeName"
          || (key in variables.oldStatus && variables.oldStatus[key] == variables.status[key]))
        && variables.oldStatus.all(key, key == "nominatedNodeName" || key in variables.status)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "loadgate.labels" (list $ "extender") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
