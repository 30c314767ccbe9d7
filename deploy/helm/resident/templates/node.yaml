{{- if eq .Values.shape "node" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "resident.metadata" . | nindent 2 }}
spec:
  {{- include "resident.pod" . | nindent 2 }}
        - name: resident-socket
          hostPath:
            path: {{ .Values.node.socketDirectory | quote }}
            type: DirectoryOrCreate
        - name: resident-state
          hostPath:
            path: {{ .Values.node.stateDirectory | quote }}
            type: DirectoryOrCreate
        {{- if include "resident.clustered" . }}
        - name: resident-peers
          secret:
            secretName: {{ default (include "resident.peers" .) .Values.node.cluster.secretName | quote }}
        {{- end }}
      containers:
        - name: resident
          # Not a startup probe: one bad dataset must not restart a server that others are using.
          readinessProbe:
            {{- include "resident.probe" . | nindent 12 }}
          {{- include "resident.server" . | nindent 10 }}
{{- end }}
