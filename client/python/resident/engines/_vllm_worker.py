"""vLLM's GPU worker, with memory accounting and sleep that know of shared weights."""

from __future__ import annotations

import contextlib
import math
import os
from typing import Any

import torch
from vllm.device_allocator import get_mem_allocator_instance
from vllm.distributed import get_world_group
from vllm.model_executor.model_loader import register_model_loader
from vllm.v1.worker.gpu_worker import Worker

from resident.engines._options import LOAD_FORMAT, Options
from resident.engines._ranks import Ranks
from resident.engines._vllm import log
from resident.engines._vllm_loader import ResidentLoader
from resident.engines._weights import SharedWeights, memory_outside_torch, refuse_update

register_model_loader(LOAD_FORMAT)(ResidentLoader)


class ResidentWorker(Worker):
    """Its share of the GPU includes the weights, whichever engine has loaded them."""

    reload_weights = reset_weights = refuse_update

    def init_device(self) -> None:
        """vLLM would need the whole share to be free, though the weights may be resident."""
        self._weights = SharedWeights(
            Options.parse(self.load_config.model_loader_extra_config), log
        )
        os.environ["VLLM_RELOAD_MODE"] = "layerwise"  # The other modes note the weights' addresses.
        cache = self.cache_config
        given, cache.gpu_memory_utilization = cache.gpu_memory_utilization, 0
        try:
            super().init_device()
        finally:
            cache.gpu_memory_utilization = given
        self._share = getattr(cache, "resolved_gpu_memory_utilization", given)
        self.requested_memory = math.ceil(self.init_snapshot.total_memory * self._share)

    def load_model(self, **options: Any) -> None:
        before = memory_outside_torch(self.device)
        ResidentLoader.weights = self._weights
        try:
            super().load_model(**options)
        finally:
            ResidentLoader.weights = None
        self._make_space_for_kv_cache()

        # vLLM takes all that the GPU has gained since this snapshot to be the engine's. Make that
        # exactly the weights, whether they were loaded, were there already, or evicted others.
        correction = self._weights.nbytes - (memory_outside_torch(self.device) - before)
        self.init_snapshot.free_memory += correction
        self.init_snapshot.cuda_memory -= correction
        self.init_snapshot.non_torch_memory -= correction

    def determine_available_memory(self) -> int:
        """Memory that other processes free meanwhile, such as the server's context, is not ours."""
        available: int = super().determine_available_memory()
        if self.cache_config.kv_cache_memory_bytes:
            return available
        expected = self.init_snapshot.non_torch_memory + self._weights.nbytes
        return available - max(0, int(expected) - memory_outside_torch(self.device))

    def sleep(self, level: int = 1) -> None:
        """Every level keeps the weights, since that costs the engine nothing."""
        try:
            super().sleep(1)
        except AssertionError as error:  # Another engine has taken the memory already.
            if "Memory usage increased" not in str(error):
                raise
        self._weights.suspend()

    def wake_up(self, tags: list[str] | None = None) -> None:
        wakes_cache = tags is None or "kv_cache" in tags
        cache_bytes = get_mem_allocator_instance().get_current_usage() if wakes_cache else 0
        if tags is None or "weights" in tags:
            self._weights.resume(Ranks([get_world_group().cpu_group]), cache_bytes)
        elif cache_bytes:
            self._weights.make_space(cache_bytes, self.device)
        super().wake_up(tags)

    def _maybe_get_memory_pool_context(self, tag: str) -> Any:
        """The pool that sleep empties cannot free the private weights before they are shared."""
        if tag == "weights":
            return contextlib.nullcontext()
        return super()._maybe_get_memory_pool_context(tag)

    def _make_space_for_kv_cache(self) -> None:
        own = torch.cuda.memory_reserved(self.device) - self.init_snapshot.torch_memory
        rest = self.requested_memory - self._weights.nbytes - own
        needed = max(0, self.cache_config.kv_cache_memory_bytes or rest)
        try:
            self._weights.make_space(needed, self.device)
        except MemoryError as error:
            raise ValueError(
                f"this engine needs {needed / 2**30:.1f} GiB besides its weights, for the KV cache"
                " and activations. Lower --gpu-memory-utilization or --kv-cache-memory-bytes, or"
                f" put another engine to sleep. The server says: {error}"
            ) from None
