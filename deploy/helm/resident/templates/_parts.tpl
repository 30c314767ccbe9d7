{{/* What both shapes are made of. */}}

{{- define "resident.labels" -}}
app.kubernetes.io/name: resident
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "resident.metadata" -}}
name: {{ .Release.Name | quote }}
labels:
  {{- include "resident.labels" . | nindent 2 }}
{{- end }}

{{/* Empty unless the servers are to find each other. */}}
{{- define "resident.clustered" -}}
{{- if and (eq .Values.shape "node") .Values.node.cluster.enabled }}true{{ end }}
{{- end }}

{{/* Empty unless Kubernetes coordinates them. */}}
{{- define "resident.coordinated" -}}
{{- if .Values.node.cluster.kubernetes }}
{{- if not (include "resident.clustered" .) }}
{{- fail "node.cluster.kubernetes needs shape: node and node.cluster.enabled: true." }}
{{- end }}true
{{- end }}
{{- end }}

{{/* It changes when the servers must restart for their tenants: when one that stays is edited. */}}
{{- define "resident.tenantsChecksum" -}}
{{- $workload := lookup "apps/v1" "DaemonSet" .Release.Namespace .Release.Name }}
{{- $previous := dig "spec" "template" "metadata" "annotations" "checksum/tenants" "" $workload }}
{{- $file := dig "data" "config.yaml" "" (lookup "v1" "ConfigMap" .Release.Namespace .Release.Name) }}
{{- $restarts := not $previous }}
{{- range $name, $old := (fromYaml $file).tenants }}
{{- with get $.Values.node.tenants $name }}
{{- if ne (toJson (omit . "namespaces")) (toJson (omit $old "namespaces" "socket" "mode")) }}
{{- $restarts = true }}
{{- end }}
{{- end }}
{{- end }}
{{- ternary (print $previous (toJson .Values.node.tenants) | sha256sum) $previous $restarts }}
{{- end }}

{{- define "resident.peers" -}}
{{ .Release.Name }}-peers
{{- end }}

{{- define "resident.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (toJson (default .Chart.AppVersion .Values.image.tag) | trimAll "\"") | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "resident.unprivileged" -}}
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{/* The fields of a container that runs residentd. */}}
{{- define "resident.server" -}}
{{- $source := .Values.gpu.source -}}
{{ include "resident.image" . }}
args:
  - --config=/etc/resident/config.yaml
  - --backend={{ eq $source "none" | ternary "host" "cuda" }}
  {{- if not .Values.node.tenants }}
  - --socket-mode=666 # Whoever is given the volume may connect, as any user.
  {{- end }}
  - --metrics-address={{ .Values.metrics.host }}:{{ .Values.metrics.port }}
  {{- if include "resident.clustered" . }}
  - --node-name=$(NODE_NAME)
  {{- end }}
  {{- if include "resident.coordinated" . }}
  - --pod-ip=$(POD_IP)
  {{- end }}
  {{- range .Values.server.args }}
  - {{ quote . }}
  {{- end }}
{{- $env := .Values.server.env }}
{{- if eq $source "device-plugin" }}
{{- $env = prepend $env (dict "name" "NVIDIA_VISIBLE_DEVICES" "value" "all") }}
{{- end }}
{{- if include "resident.clustered" . }}
{{- $env = prepend $env (dict "name" "NODE_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName"))) }}
{{- end }}
{{- if include "resident.coordinated" . }}
{{- $env = prepend $env (dict "name" "POD_IP" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.podIP"))) }}
{{- end }}
{{- with $env }}
env:
  {{- toYaml . | nindent 2 }}
{{- end }}
ports:
  - name: resident
    containerPort: {{ .Values.metrics.port }}
  {{- if include "resident.clustered" . }}
  - name: peers
    containerPort: {{ .Values.node.cluster.port }}
  {{- end }}
{{- $resources := deepCopy .Values.server.resources }}
{{- if eq $source "dra" }}
{{- $_ := set $resources "claims" (list (dict "name" "gpu")) }}
{{- end }}
{{- with $resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  {{- if eq .Values.shape "node" }}
  runAsUser: {{ int64 .Values.node.runAsUser }}
  {{- else }}
  runAsNonRoot: true
  {{- end }}
  readOnlyRootFilesystem: true
  {{- include "resident.unprivileged" . | nindent 2 }}
volumeMounts:
  - name: resident-socket
    mountPath: /run/resident
  - name: resident-state
    mountPath: /var/lib/resident
  - name: resident-config # With a subPath, edits would never arrive.
    mountPath: /etc/resident
    readOnly: true
  {{- if include "resident.clustered" . }}
  - name: resident-peers
    mountPath: /etc/resident-peers
    readOnly: true
  {{- end }}
  {{- with .Values.server.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "resident.probe" -}}
exec:
  command: [resident, ready]
timeoutSeconds: 5
{{- end }}

{{/* A workload's selector, and its pod template up to and with the volumes that both shapes have. */}}
{{- define "resident.pod" -}}
{{- $spec := dict }}
{{- if ne .Values.gpu.source "none" }}
{{- $_ := set $spec "tolerations" (list (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule")) }}
{{- end }}
{{- if eq .Values.gpu.source "dra" }}
{{- $_ := set $spec "resourceClaims" (list (dict "name" "gpu" "resourceClaimTemplateName" .Release.Name)) }}
{{- else if and (eq .Values.gpu.source "device-plugin") .Values.gpu.runtimeClassName }}
{{- $_ := set $spec "runtimeClassName" .Values.gpu.runtimeClassName }}
{{- end }}
{{- if eq .Values.shape "node" }}
{{- if include "resident.coordinated" . }}
{{- $_ := set $spec "serviceAccountName" .Release.Name }}
{{- else }}
{{- $_ := set $spec "automountServiceAccountToken" false }}
{{- end }}
{{- if ne .Values.gpu.source "none" }}
{{- $_ := set $spec "nodeSelector" (dict "nvidia.com/gpu.present" "true") }}
{{- end }}
{{- end }}
{{- range $key, $value := .Values.pod.spec }}
{{- if has $key (list "containers" "initContainers" "volumes") }}
{{- fail (printf "pod.spec.%s is the chart's own. Use sidecar.application and pod.volumes." $key) }}
{{- end }}
{{- $_ := set $spec $key $value }}
{{- end }}
{{- $annotations := deepCopy .Values.pod.annotations }}
{{- if .Values.node.cluster.migrating }}
{{- $_ := set $annotations "resident.dev/migrating" "true" }}
{{- end }}
{{- if .Values.node.tenants }}
{{- $_ := set $annotations "checksum/tenants" (include "resident.tenantsChecksum" .) }}
{{- end -}}
selector:
  matchLabels:
    {{- include "resident.labels" . | nindent 4 }}
template:
  metadata:
    labels:
      {{- merge (include "resident.labels" . | fromYaml) .Values.pod.labels | toYaml | nindent 6 }}
    {{- with $annotations }}
    annotations:
      {{- toYaml . | nindent 6 }}
    {{- end }}
  spec:
    {{- with $spec }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    volumes:
      {{- with .Values.pod.volumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      - name: resident-config
        configMap:
          name: {{ .Release.Name | quote }}
{{- end }}
