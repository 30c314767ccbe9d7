{{- if include "resident.clustered" . }}
{{- $peers := merge (dict "name" (include "resident.peers" .)) (include "resident.metadata" . | fromYaml) -}}
apiVersion: v1
kind: Service
metadata:
  {{- toYaml $peers | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # A server that is still preloading has things to give too.
  selector:
    {{- include "resident.labels" . | nindent 4 }}
  ports:
    - name: peers
      port: {{ .Values.node.cluster.port }}
{{- if not .Values.node.cluster.secretName }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- toYaml $peers | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- with lookup "v1" "Secret" .Release.Namespace $peers.name }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- $authority := genCA "resident-peers" 3650 }}
  {{- $issued := genSignedCert "resident-peer" nil (list "resident-peer") 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $issued.Cert }}
  tls.key: {{ b64enc $issued.Key }}
  {{- end }}
{{- end }}
{{- end }}
