{{- if include "resident.coordinated" . -}}
{{- $controller := printf "%s-controller" .Release.Name }}
{{- $read := list "list" "watch" }}
{{- $write := list "get" "list" "watch" "create" "update" "delete" }}
{{- /* Each rule is an API group, a resource and the verbs. No rule names Secrets. */}}
{{- $accounts := dict }}
{{- $_ := set $accounts .Release.Name (dict
  "Role" (list
    (list "resident.dev" "datasetrecords" $write)
    (list "coordination.k8s.io" "leases" (without $write "get"))
    (list "" "pods" (list "list")))
  "ClusterRole" (list
    (list "" "nodes" (append $read "patch")))) }}
{{- $_ := set $accounts $controller (dict
  "Role" (list
    (list "resident.dev" "datasetrecords" $write)
    (list "coordination.k8s.io" "leases" (append $read "delete"))
    (list "" "pods" $read))
  "ClusterRole" (list
    (list "resident.dev" "datasets" $read)
    (list "resident.dev" "datasets/status" (list "patch"))
    (list "" "nodes" $read)
    (list "" "events" (list "create")))) }}
{{- range $account, $roles := $accounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $account }}
{{- range $kind, $rules := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ quote $account }}
rules:
  {{- range $rules }}
  - {apiGroups: [{{ index . 0 | quote }}], resources: [{{ index . 1 }}], verbs: {{ index . 2 | toJson }}}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ quote $account }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $account }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
{{- range $role, $verbs := dict "view" (append $read "get") "edit" (concat $write (list "patch" "deletecollection")) }}
---
# Whoever may {{ $role }} a namespace may do so with its Datasets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-%s" $.Release.Name $role | quote }}
  labels:
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - {apiGroups: [resident.dev], resources: [datasets, datasets/scale], verbs: {{ toJson $verbs }}}
{{- end }}
---
# RBAC cannot confine a server to one Node or to some labels, so this policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote .Release.Name }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-a-server
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
  variables:
    - {name: new, expression: "object.metadata.?labels.orValue({})"}
    - {name: old, expression: "oldObject.metadata.?labels.orValue({})"}
  validations:
    - message: A Resident server may change only the Node that it runs on.
      expression: >-
        object.metadata.name in
        request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - message: A Resident server may change only Resident's labels.
      expression: >-
        [variables.new, variables.old].all(labels, labels.all(key,
          key.startsWith('dataset.resident.dev/') || key.startsWith('failed.resident.dev/') ||
          variables.new[?key] == variables.old[?key])) &&
        object.?spec == oldObject.?spec &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote .Release.Name }}
spec:
  policyName: {{ quote .Release.Name }}
  validationActions: [Deny]
{{- end }}
