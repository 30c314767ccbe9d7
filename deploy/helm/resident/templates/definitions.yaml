{{- if include "resident.coordinated" . -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datasets.resident.dev
  annotations:
    helm.sh/resource-policy: keep # Deleting it would delete every namespace's Datasets.
spec:
  group: resident.dev
  scope: Namespaced
  names: {kind: Dataset, plural: datasets, singular: dataset}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.readyNodes}
      additionalPrinterColumns:
        - {name: Size, type: string, jsonPath: .status.size}
        - {name: Version, type: integer, jsonPath: .status.version}
        - {name: Ready, type: integer, jsonPath: .status.readyNodes}
        - {name: Desired, type: integer, jsonPath: .status.desiredNodes}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Source, type: string, jsonPath: .spec.source, priority: 1}
        - {name: Node label, type: string, jsonPath: .status.nodeLabel, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: Read-only data that Resident keeps in the memory of some nodes' GPUs.
          required: [spec]
          x-kubernetes-validations:
            - rule: size(self.metadata.name) <= 128
              message: a Dataset's name has at most 128 characters
          properties:
            spec:
              type: object
              required: [source]
              properties:
                source:
                  type: string
                  description: A URL, or an absolute path as the servers see it. The namespace's
                    tenant must have it among its urls or roots.
                  maxLength: 4096
                  x-kubernetes-validations:
                    - rule: self.matches('^(/|(https?|s3|hf)://)')
                      message: must be an absolute path, or begin with https://, http://, s3:// or hf://
                format:
                  type: string
                  description: The source's format. By default it is detected.
                  maxLength: 32
                dtype:
                  type: string
                  description: The type of the array in a raw file, such as F32.
                  maxLength: 32
                shape:
                  type: array
                  description: The shape of the array in a raw file. One length may be -1.
                  maxItems: 64
                  items: {type: integer, format: int64, minimum: -1}
                offset:
                  type: integer
                  description: Where the array begins in a raw file.
                  format: int64
                  minimum: 0
                secretRef:
                  type: object
                  description: A Secret in this namespace with the source's credentials. A Role must
                    let Resident's service account get it.
                  required: [name]
                  properties:
                    name: {type: string, maxLength: 253, pattern: '^[a-z0-9][-.a-z0-9]*$'}
                nodeSelector:
                  type: object
                  description: Only nodes with all these labels keep the data resident.
                  maxProperties: 32
                  additionalProperties: {type: string, maxLength: 63}
                  x-kubernetes-validations:
                    - rule: self.all(key, size(key) <= 317)
                      message: a label's key has at most 317 characters
                replicas:
                  type: integer
                  description: How many of the matching nodes keep the data resident. By default all do.
                  format: int32
                  minimum: 1
                device:
                  type: string
                  description: Where on each node the data is kept. The default, all, means every GPU,
                    or host memory on a node without one.
                  pattern: '^(all|cpu|cuda:[0-9]{1,3})$'
                refresh:
                  type: string
                  description: Any text. Changing it has the source read again.
                  maxLength: 253
            status:
              type: object
              properties:
                size: {type: string, description: The current version's size for people to read.}
                bytes: {type: integer, format: int64, description: The current version's size.}
                version: {type: integer, format: int64, description: The current version's number.}
                readyNodes: {type: integer, description: The selected nodes that hold this version.}
                desiredNodes: {type: integer, description: The nodes that are to hold it.}
                nodeLabel: {type: string, description: The key of the label on the nodes that hold it.}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datasetrecords.resident.dev
spec:
  group: resident.dev
  scope: Namespaced
  names: {kind: DatasetRecord, plural: datasetrecords, singular: datasetrecord}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Tenant, type: string, jsonPath: .spec.tenant}
        - {name: Dataset, type: string, jsonPath: .spec.name}
        - {name: Version, type: integer, jsonPath: .spec.version}
        - {name: Label, type: string, jsonPath: .spec.label}
      schema:
        openAPIV3Schema:
          type: object
          description: What Resident's servers tell each other about one dataset. It is not for users.
          required: [spec]
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
{{- end }}
