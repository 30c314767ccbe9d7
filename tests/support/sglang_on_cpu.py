"""SGLang's arguments, hooks, loader, models and weight updater, with the CPU in the place of a GPU.

The kernel libraries are mocks, so a model cannot run. vllm_on_cpu.py has the same interface.
"""

import argparse
import hashlib
import importlib.abc
import importlib.util
import inspect
import json
import logging
import os
import sys
import tempfile
from unittest import mock

import torch
import transformers.image_processing_utils  # It must not take a mock for torchvision.

from counted_gpu import TOTAL, gpu

os.environ |= {"SGLANG_USE_CPU_ENGINE": "1", "GLOO_SOCKET_IFNAME": "lo"}


class MockedPackages(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    NAMES = ("sgl_kernel", "torchvision", "tvm_ffi", "xgrammar")

    def find_spec(self, name, *_):
        if name.partition(".")[0] in self.NAMES:
            return importlib.util.spec_from_loader(name, self, is_package=True)

    def exec_module(self, module):
        module.__getattr__ = mock.MagicMock().__getattr__


sys.meta_path.append(MockedPackages())
transformers.AutoImageProcessor = mock.Mock()

from sglang.srt import distributed, runtime_context  # noqa: E402
from sglang.srt.configs.load_config import LoadConfig  # noqa: E402
from sglang.srt.configs.model_config import ModelConfig  # noqa: E402
from sglang.srt.layers import dp_attention  # noqa: E402
from sglang.srt.managers import io_struct  # noqa: E402
from sglang.srt.managers.scheduler_components import weight_updater  # noqa: E402
from sglang.srt.mem_cache import kv_cache_configurator  # noqa: E402
from sglang.srt.model_executor.model_runner_components import load_model_utils  # noqa: E402
from sglang.srt.plugins import load_plugins  # noqa: E402
from sglang.srt.server_args import ServerArgs  # noqa: E402
from sglang.srt.utils.torch_memory_saver_adapter import TorchMemorySaverAdapter  # noqa: E402

load_plugins()
logging.basicConfig(level=logging.INFO)
kv_cache_configurator.get_available_gpu_memory = lambda *_, **__: (TOTAL - gpu.used) / 2**30


def _begin_or_end_load(reverse=False):
    gpu.used += gpu.growth_in_load * reverse


load_model_utils.monkey_patch_vllm_parallel_state = _begin_or_end_load


def _call(function, **arguments):
    """Passes those of the arguments that this version of the function has."""
    wanted = inspect.signature(function).parameters
    return function(**{name: value for name, value in arguments.items() if name in wanted})


def _publish(arguments):
    ranks = getattr(runtime_context, "SpawnRanks", dict)(world_rank=0, gpu_id=0)
    _call(runtime_context.publish, server_args=arguments, role="scheduler", ranks=ranks)
    config = ModelConfig.from_server_args(arguments)
    if not distributed.model_parallel_is_initialized():
        store = f"file://{tempfile.mkdtemp()}/store"
        distributed.init_distributed_environment(1, 0, store, 0, "gloo")
        distributed.initialize_model_parallel()
    _call(dp_attention.initialize_dp_attention, server_args=arguments, model_config=config)
    return config


class Engine:
    """`kv_bytes` is what it would give the KV cache."""

    def __init__(self, model, load_format, options=None):
        parser = argparse.ArgumentParser()
        ServerArgs.add_cli_args(parser)
        flags = [f"--model-path={model}", f"--load-format={load_format}", "--device=cpu"]
        flags += [
            "--mem-fraction-static=0.5",
            f"--model-loader-extra-config={json.dumps(options or {})}",
        ]
        arguments = ServerArgs.from_cli_args(parser.parse_args(flags))
        config, free = _publish(arguments), (TOTAL - gpu.used) / 2**30
        load_config = LoadConfig(load_format, model_loader_extra_config=json.dumps(options or {}))
        for hooks in getattr(
            sys.modules.get("resident.engines._sglang_scheduler"), "_installed", ()
        ):
            hooks.__init__(hooks._weights.options)  # A real process has only one engine.
        self.saver = TorchMemorySaverAdapter.create(enable=False)
        self.model = _call(
            load_model_utils.load_model_with_memory_saver,
            server_args=arguments,
            model_config=config,
            load_config=load_config,
            device="cpu",
            gpu_id=0,
            memory_saver_adapter=self.saver,
            is_draft_worker=False,
        ).model
        gpu.used += gpu.growth_in_profile
        configurator = mock.Mock(mambaish_config=None, model_config=config)
        configurator._dflash_draft_kv_ring_bytes.return_value = 0
        profile = kv_cache_configurator.KVCacheConfigurator._profile_available_bytes
        self.kv_bytes = profile(configurator, free)

        self.updater = mock.Mock(
            offload_tags=set(), memory_saver_adapter=self.saver, scheduler=None
        )
        self.updater.tp_worker.model_runner.model = self.model
        self.updater.tp_cpu_group = runtime_context.get_parallel().tp_group.cpu_group

    def answer(self):
        tensors = self.model.state_dict().values()
        return [hashlib.sha256(each.view(torch.uint8).numpy()).hexdigest() for each in tensors]

    def sleep(self):
        self._handle("release_memory_occupation", io_struct.ReleaseMemoryOccupationReqInput())

    def wake(self):
        self._handle("resume_memory_occupation", io_struct.ResumeMemoryOccupationReqInput())

    def update(self):
        """Returns the refusal."""
        reply = self._handle("update_weights_from_disk", mock.Mock())
        return None if reply.success else reply.message

    def _handle(self, method, request):
        return getattr(weight_updater.SchedulerWeightUpdaterManager, method)(self.updater, request)
