{{- $config := dict "datasets" .Values.datasets }}
{{- with .Values.node.tenants }}
{{- if ne $.Values.shape "node" }}
{{- fail "node.tenants needs shape: node. A sidecar serves its own pod alone." }}
{{- end }}
{{- $tenants := dict }}
{{- range $name, $tenant := . }}
{{- $socket := dict "socket" (printf "/run/resident/tenants/%s/resident.sock" $name) "mode" "666" }}
{{- $keys := include "resident.coordinated" $ | empty | ternary (omit $tenant "namespaces") $tenant }}
{{- $_ := set $tenants $name (merge $socket $keys) }}
{{- end }}
{{- $_ := set $config "tenants" $tenants }}
{{- end }}
{{- if include "resident.clustered" . }}
{{- $address := printf "%s:%d" .Values.node.cluster.host (int64 .Values.node.cluster.port) }}
{{- $cluster := dict "address" $address "peers" (include "resident.peers" .) }}
{{- if include "resident.coordinated" . }}
{{- $_ := set $cluster "kubernetes" true }}
{{- if not .Values.node.cluster.migrating }}
{{- $_ := unset $cluster "peers" }}
{{- end }}
{{- end }}
{{- range $key, $file := dict "certificate" "tls.crt" "key" "tls.key" "ca" "ca.crt" }}
{{- $_ := set $cluster $key (printf "/etc/resident-peers/%s" $file) }}
{{- end }}
{{- $_ := set $config "cluster" $cluster }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "resident.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml $config | nindent 4 }}
