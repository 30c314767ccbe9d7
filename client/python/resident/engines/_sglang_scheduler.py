"""The hooks in a scheduler process of SGLang: loading, memory accounting, sleep and updates."""

from __future__ import annotations

import contextlib
import copy
import functools
import logging
from collections.abc import Callable
from typing import Any

import sglang
import torch
from sglang.srt.configs.load_config import LoadFormat
from sglang.srt.managers import io_struct
from sglang.srt.managers.scheduler_components.weight_updater import SchedulerWeightUpdaterManager
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.runtime_context import get_parallel, get_server_args
from sglang.srt.utils.torch_memory_saver_adapter import TorchMemorySaverAdapter

from resident.engines._options import LOAD_FORMAT, Options, check_version, refuse_unsupported
from resident.engines._ranks import Ranks
from resident.engines._sglang_loader import share_with
from resident.engines._weights import READ_ONLY, SharedWeights, memory_outside_torch

TESTED = ("0.5", "1.0")

log = logging.getLogger("sglang.resident")

# The requests that would write to the weights, and their replies.
_UPDATES = {
    "begin_weight_update": "BeginWeightUpdateReqOutput",
    "update_weights_from_disk": "UpdateWeightFromDiskReqOutput",
    "update_weights_from_distributed": "UpdateWeightsFromDistributedReqOutput",
    "update_weights_from_ipc": "UpdateWeightsFromIPCReqOutput",
    "update_weights_from_tensor": "UpdateWeightsFromTensorReqOutput",
}
_UPDATER = "managers.scheduler_components.weight_updater.SchedulerWeightUpdaterManager"
_LOAD = "model_executor.model_runner_components.load_model_utils.load_model_with_memory_saver"
_PROFILE = "mem_cache.kv_cache_configurator.KVCacheConfigurator._profile_available_bytes"

_installed: list[_Hooks] = []


def install_hooks(load_config: Any) -> None:
    """Only the first call does anything, since a process has one engine."""
    if _installed:
        return
    check_version("SGLang", sglang.__version__, TESTED, log)
    hooks = _Hooks(Options.parse(load_config.model_loader_extra_config))
    _installed.append(hooks)
    targets: dict[str, Callable[..., Any]] = {
        "model_loader.loader.get_model_loader": hooks.get_model_loader,
        _LOAD: hooks.load_model,
        _PROFILE: hooks.profile_available_bytes,
        f"{_UPDATER}.release_memory_occupation": hooks.sleep,
        f"{_UPDATER}.resume_memory_occupation": hooks.wake,
        f"{_UPDATER}.check_weights": _check_weights,
    }
    for method, reply in _UPDATES.items():
        if hasattr(SchedulerWeightUpdaterManager, method):
            targets[f"{_UPDATER}.{method}"] = functools.partial(_refuse, getattr(io_struct, reply))
    for target, hook in targets.items():
        HookRegistry.register(f"sglang.srt.{target}", hook, HookType.AROUND)
    HookRegistry.apply_hooks()


class _Hooks:
    """Each method takes the function that it wraps, and then that function's arguments."""

    def __init__(self, options: Options) -> None:
        if options.sleep_after is not None:
            raise ValueError('"sleep_after" works only with vLLM.')
        self._weights = SharedWeights(options, log)
        self._uncounted_bytes = 0
        self._released_bytes = 0

    def get_model_loader(self, get: Any, load_config: Any, model_config: Any = None) -> Any:
        if load_config.load_format != LOAD_FORMAT:
            return get(load_config, model_config)
        stock = copy.copy(load_config)
        stock.load_format = LoadFormat.AUTO
        stock.model_loader_extra_config = dict(self._weights.options.others)
        loader = get(stock, model_config)
        share_with(loader, self._weights)
        return loader

    def load_model(self, load: Any, **options: Any) -> Any:
        """The memory saver would discard the model's private tensors, so it must not own them."""
        if options["load_config"].load_format != LOAD_FORMAT:
            return load(**options)
        _check_arguments(get_server_args())
        options["memory_saver_adapter"] = TorchMemorySaverAdapter.create(enable=False)
        device = torch.device(options["device"], options["gpu_id"])
        before = self._weights.nbytes - memory_outside_torch(device)
        loaded = load(**options)
        self._uncounted_bytes += self._weights.nbytes - memory_outside_torch(device) - before
        return loaded

    def profile_available_bytes(self, profile: Any, configurator: Any, free_at_start: float) -> Any:
        """Weights that were resident at the start count as memory that this engine has used."""
        uncounted = Ranks([get_parallel().world_group.cpu_group]).minimum(self._uncounted_bytes)
        return profile(configurator, free_at_start + uncounted / 2**30)

    def sleep(self, release: Any, updater: Any, request: Any) -> Any:
        free, _ = torch.cuda.mem_get_info()
        reply = release(updater, request)
        self._released_bytes += max(0, torch.cuda.mem_get_info()[0] - free)
        if "weights" in updater.offload_tags:
            self._weights.suspend()
        return reply

    def wake(self, resume: Any, updater: Any, request: Any) -> Any:
        tags = set(request.tags or updater.offload_tags) & updater.offload_tags
        cache_bytes = self._released_bytes if "kv_cache" in tags else 0
        if "weights" in tags:
            self._weights.resume(Ranks([get_parallel().tp_group.cpu_group]), cache_bytes)
        elif cache_bytes:
            with contextlib.suppress(MemoryError):  # The allocation will say what is missing.
                self._weights.make_space(cache_bytes, torch.device("cuda"))
        self._released_bytes -= cache_bytes
        return resume(updater, request)


def _check_arguments(arguments: Any) -> None:
    unsupported = {
        "--enable-eplb, which moves experts in place": arguments.enable_eplb,
        "weights that are offloaded to the CPU": (
            arguments.cpu_offload_gb or arguments.offload_group_size > 0
        ),
    }
    refuse_unsupported(unsupported)


def _refuse(reply: Any, *_request: object) -> Any:
    return reply(success=False, message=READ_ONLY)


def _check_weights(check: Any, updater: Any, request: Any) -> Any:
    if request.action == "reset_tensors":
        return _refuse(io_struct.CheckWeightsReqOutput)
    return check(updater, request)
