# For //tests:e2e_oldest: the oldest Python and frameworks that are supported. It also has timm,
# whose torchvision has no build for the torch in frameworks.yml.
name: resident-oldest
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.10
  - pytorch-cpu=2.6.0
  - torchvision=0.21.0
  - pip=26.2.1
  - pip:
      - diffusers==0.33.1
      - gguf==0.19.0
      - grpcio==1.78.0
      - gunicorn==25.3.0
      - jax==0.6.2
      - numpy==2.2.6
      - peft==0.15.2
      - protobuf==6.33.5
      - pytest==9.0.3
      - safetensors==0.8.0
      - sentence-transformers==4.0.2
      - timm==1.0.32
      - transformers==4.50.0
      - uvicorn==0.54.0
