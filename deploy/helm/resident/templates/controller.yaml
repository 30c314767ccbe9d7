{{- if include "resident.coordinated" . -}}
{{- $name := printf "%s-controller" .Release.Name }}
{{- $labels := dict "app.kubernetes.io/name" "resident-controller" "app.kubernetes.io/instance" .Release.Name -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote $name }}
  labels: {{ toJson $labels }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      {{- with merge (deepCopy .Values.node.controller.spec) (pick .Values.pod.spec "imagePullSecrets") }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      serviceAccountName: {{ quote $name }}
      volumes:
        - name: resident-config
          configMap:
            name: {{ .Release.Name | quote }}
      containers:
        - name: controller
          {{- include "resident.image" . | nindent 10 }}
          args: [--controller, --config=/etc/resident/config.yaml]
          resources: {{ toJson .Values.node.controller.resources }}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            {{- include "resident.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: resident-config, mountPath: /etc/resident, readOnly: true}
{{- end }}
