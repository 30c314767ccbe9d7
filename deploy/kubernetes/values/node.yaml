# A server on each GPU node, for the pods of the namespace "inference". See node-client.yaml.
shape: node
datasets:
  model:
    source: /data/model.safetensors
    device: all
node:
  clientNamespaces: [inference]
  cluster:
    enabled: false # It needs a Secret, which no manifest should carry.
