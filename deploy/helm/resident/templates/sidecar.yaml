{{- if eq .Values.shape "sidecar" }}
{{- $containers := deepCopy (prepend .Values.sidecar.containers .Values.sidecar.application) }}
{{- range $index, $app := $containers }}
{{- $_ := required "Set sidecar.application.image to your application's image." $app.image }}
{{- $_ := set $app "name" (default "application" $app.name) }}
{{- $_ := set $app "env" (prepend (default list $app.env) (dict "name" "RESIDENT_SOCKET" "value" "/run/resident/resident.sock")) }}
{{- $_ := set $app "volumeMounts" (concat (default list $app.volumeMounts) (list
  (dict "name" "resident-socket" "mountPath" "/run/resident" "readOnly" true)
  (dict "name" "resident-client" "mountPath" "/opt/resident" "readOnly" true))) }}
{{- $restricted := merge (include "resident.unprivileged" $ | fromYaml) (dict "runAsNonRoot" true) }}
{{- range $key, $value := $app.securityContext }}
{{- $_ := set $restricted $key $value }}
{{- end }}
{{- $_ := set $app "securityContext" $restricted }}
{{- if and $restricted.runAsNonRoot (eq (toString $restricted.runAsUser) "0") }}
{{- fail "To run the application as root, also set its securityContext.runAsNonRoot to false." }}
{{- end }}
{{- $resources := default dict $app.resources }}
{{- if eq $.Values.gpu.source "dra" }}
{{- $_ := set $resources "claims" (append (default list $resources.claims) (dict "name" "gpu") | uniq) }}
{{- else if and (eq $index 0) (eq $.Values.gpu.source "device-plugin") (not (contains "nvidia.com/" (toJson $resources))) }}
{{- $_ := merge $resources (dict "limits" (dict "nvidia.com/gpu" 1)) }}
{{- end }}
{{- $_ := set $app "resources" $resources }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "resident.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.sidecar.replicas }}
  {{- with .Values.sidecar.strategy }}
  strategy:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- include "resident.pod" . | nindent 2 }}
        - name: resident-socket
          emptyDir: {}
        - name: resident-state
          emptyDir: {}
        - name: resident-client
          emptyDir: {}
      initContainers:
        # Puts the library, the Python package, the shim and the command line into a volume.
        - name: resident-client
          {{- include "resident.image" . | nindent 10 }}
          command: [resident, install, /mnt]
          {{- with .Values.server.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            {{- include "resident.unprivileged" . | nindent 12 }}
          volumeMounts:
            - name: resident-client
              mountPath: /mnt
        - name: resident
          restartPolicy: Always # This makes it a sidecar.
          startupProbe: # The application starts once this passes.
            {{- include "resident.probe" . | nindent 12 }}
            periodSeconds: 1
            failureThreshold: {{ int64 .Values.server.startupSeconds }}
          {{- include "resident.server" . | nindent 10 }}
      containers:
        {{- toYaml $containers | nindent 8 }}
{{- end }}
