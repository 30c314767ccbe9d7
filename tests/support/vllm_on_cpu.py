"""vLLM's arguments, GPU worker, loader and models, with the CPU in the place of a GPU.

The CUDA build has no CPU kernels, so the layers use their torch versions, and attention does
nothing. sglang_on_cpu.py has the same interface.
"""

import contextlib
import importlib
import os
import tempfile
from unittest import mock

import torch

from counted_gpu import gpu

os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform


class Platform(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, vllm_config):
        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = "vllm.v1.worker.gpu_worker.Worker"

    @classmethod
    def import_kernels(cls):
        pass

    def is_sleep_mode_available(self):
        return True


def _choose_gemm(layer, *_, **__):
    layer.cpu_linear = torch.nn.functional.linear


vllm.platforms._current_platform = Platform()
importlib.import_module(
    "vllm.model_executor.layers.utils"
).dispatch_cpu_unquantized_gemm = _choose_gemm

from vllm.config import set_current_vllm_config  # noqa: E402
from vllm.engine.arg_utils import EngineArgs  # noqa: E402
from vllm.forward_context import set_forward_context  # noqa: E402
from vllm.model_executor.layers.attention import Attention  # noqa: E402
from vllm.model_executor.model_loader import get_model  # noqa: E402
from vllm.utils.import_utils import resolve_obj_by_qualname  # noqa: E402
from vllm.v1.worker import gpu_worker  # noqa: E402


def _attend(layer, query, key, value, *_, **__):
    return query + (key + value).repeat(1, query.shape[-1] // key.shape[-1])


class Runner:
    """The parts of the model runner that the worker's loading and profiling use."""

    def __init__(self, config):
        self.config, self.model_memory_usage = config, 0

    def load_model(self, weights_allocation_context=None, **_):
        with weights_allocation_context or contextlib.nullcontext():
            self.model = get_model(vllm_config=self.config)
        gpu.used += gpu.growth_in_load

    def profile_run(self, **_):
        gpu.used += gpu.growth_in_profile

    def get_model(self):
        return self.model

    def __getattr__(self, name):
        if name in ("extensible_kv_cache", "model_loader"):
            return None
        return lambda *_, **__: 0


def _init_device(worker):
    """It does what vLLM's does for a GPU."""
    worker.device = torch.device("cpu")
    gpu_worker.init_worker_distributed_environment(
        worker.vllm_config, worker.rank, worker.distributed_init_method, 0, "gloo"
    )
    gpu_worker.init_workspace_manager(worker.device)
    worker.init_snapshot = gpu_worker.MemorySnapshot(device=worker.device)
    worker.requested_memory = gpu_worker.request_memory(worker.init_snapshot, worker.cache_config)
    worker.model_runner = Runner(worker.vllm_config)


def _replace_the_gpu():
    torch.ops._C.silu_and_mul = None  # A constructor looks it up.
    Attention.forward = _attend
    gpu_worker.Worker.init_device = _init_device
    gpu_worker.Worker._validate_triton = lambda _: None
    allocator = mock.Mock(**{"get_current_usage.return_value": 0})
    vllm.device_allocator.get_mem_allocator_instance = lambda: allocator


_replace_the_gpu()


def configure(model, load_format, options=None, **arguments):
    defaults = {"skip_tokenizer_init": True, "enforce_eager": True, "max_model_len": 64}
    defaults |= {"gpu_memory_utilization": 0.5, "compilation_config": {"custom_ops": ["none"]}}
    arguments |= {"load_format": load_format, "model_loader_extra_config": options or {}}
    return EngineArgs(model, **defaults | arguments).create_engine_config()


class Engine:
    """`kv_bytes` is what it would give the KV cache."""

    def __init__(self, *arguments, **options):
        config = configure(*arguments, **options)
        with set_current_vllm_config(config):
            worker_class = resolve_obj_by_qualname(config.parallel_config.worker_cls)
            self.worker = worker_class(config, 0, 0, f"file://{tempfile.mkdtemp()}/store")
            self.worker.init_device()
            self.worker.load_model()
            self.kv_bytes = self.worker.determine_available_memory()
        self.model, self.wake = self.worker.get_model(), self.worker.wake_up

    def answer(self):
        tokens = torch.arange(8)
        with torch.inference_mode(), set_forward_context(None, self.worker.vllm_config):
            return self.model.compute_logits(self.model(tokens, tokens)).flatten().tolist()

    def sleep(self):
        self.worker.sleep(level=2)

    def update(self):
        """Returns the refusal."""
        try:
            self.worker.reload_weights()
        except RuntimeError as error:
            return str(error)
