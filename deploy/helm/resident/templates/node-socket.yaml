{{- if eq .Values.shape "node" }}
{{- if and .Values.node.tenants .Values.node.clientNamespaces }}
{{- fail "node.clientNamespaces would reach every tenant's socket. List them under a tenant." }}
{{- end }}
{{- $directories := dict }}
{{- range .Values.node.clientNamespaces }}
{{- $_ := set $directories . $.Values.node.socketDirectory }}
{{- end }}
{{- range $name, $tenant := .Values.node.tenants }}
{{- range $tenant.namespaces }}
{{- if hasKey $directories . }}
{{- fail (printf "node.tenants lists the namespace %s twice. It can belong to one tenant." .) }}
{{- end }}
{{- $_ := set $directories . (printf "%s/tenants/%s" $.Values.node.socketDirectory $name) }}
{{- end }}
{{- end }}
{{- range $namespace, $directory := $directories }}
{{- $claim := printf "%s-socket" $.Release.Name }}
{{- $volume := printf "%s.%s" $claim $namespace }}
{{- $current := dig "spec" "hostPath" "path" $directory (lookup "v1" "PersistentVolume" "" $volume) }}
{{- if ne $current $directory }}
{{- fail (printf "The namespace %s has a volume for %s, which cannot change. Upgrade once without that namespace, end its pods that use the volume, and then add it again." $namespace $current) }}
{{- end }}
---
# It has no node affinity, so each pod gets the directory of the node that it runs on.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ quote $volume }}
spec:
  hostPath:
    path: {{ quote $directory }}
    type: DirectoryOrCreate
  accessModes: [ReadOnlyMany]
  capacity:
    storage: 1Mi
  claimRef:
    namespace: {{ quote $namespace }}
    name: {{ quote $claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ quote $claim }}
  namespace: {{ quote $namespace }}
spec:
  volumeName: {{ quote $volume }}
  storageClassName: ""
  accessModes: [ReadOnlyMany]
  resources:
    requests:
      storage: 1Mi
{{- end }}
{{- end }}
