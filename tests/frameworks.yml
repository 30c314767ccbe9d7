# For //tests:e2e_frameworks. It is large, so it stays out of the build's own environment.
name: resident-frameworks
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pytorch-cpu=2.14.1 # PyPI's comes with gigabytes of CUDA.
  - nginx=1.31.1
  - seaweedfs=4.18
  - curl=8.21.0
  - pip=26.2.1
  - pip:
      - bitsandbytes==0.51.0
      - diffusers==0.43.0
      - faiss-cpu==1.16.1
      - gguf==0.19.0
      - grpcio==1.78.0
      - gunicorn==25.3.0
      - h5py==3.16.0
      - jax==0.10.2
      - onnx==1.24.0
      - onnxruntime==1.32.0
      - peft==0.22.0
      - protobuf==6.33.5
      - pyarrow==27.0.0
      - pytest==9.0.3
      - safetensors==0.8.0
      - sentence-transformers==6.0.1
      - torchao==0.18.0
      - transformers==5.17.0
      - uvicorn==0.58.0
