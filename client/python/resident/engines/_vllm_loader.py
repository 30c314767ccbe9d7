"""vLLM's default loader, with the weights shared."""

from __future__ import annotations

import copy
import functools
import os
from typing import Any, ClassVar

import torch
import vllm
from vllm.distributed import get_dp_group, get_pp_group, get_tp_group
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

from resident.engines._loaded import Checkpoint, Intercept, Recipe
from resident.engines._options import Options
from resident.engines._ranks import Ranks
from resident.engines._weights import SharedWeights, Source, refuse_update

_FOREIGN = ("vllm.config.", "vllm.distributed.", "vllm.compilation.", "vllm.transformers_utils.")


class ResidentLoader(DefaultModelLoader):
    """vLLM makes one for the main model, and one for a draft model."""

    weights: ClassVar[SharedWeights | None] = None  # The worker sets it while it loads its models.

    def __init__(self, load_config: Any) -> None:
        stock = copy.copy(load_config)
        stock.load_format = "auto"
        stock.model_loader_extra_config = dict(
            Options.parse(load_config.model_loader_extra_config).others
        )
        super().__init__(stock)
        self._intercept: Intercept = refuse_update

    def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> torch.nn.Module:
        if self.weights is None:
            raise RuntimeError("--load-format resident loads models only when the engine starts.")
        compilation = vllm_config.compilation_config
        layers = dict(compilation.static_forward_context), list(compilation.static_all_moe_layers)
        load_as_usual = functools.partial(super().load_model, vllm_config, model_config, prefix)

        def load(intercept: Intercept) -> torch.nn.Module:
            # Layers register themselves by name, and refuse a name that an earlier try has taken.
            compilation.static_forward_context.clear()
            compilation.static_forward_context.update(layers[0])
            compilation.static_all_moe_layers[:] = layers[1]
            self._intercept = intercept
            try:
                return load_as_usual()
            finally:
                self._intercept = refuse_update

        groups = get_tp_group(), get_dp_group()
        recipe = Recipe(load, get_tp_group().device, _settings_of(vllm_config), _FOREIGN)
        ranks = Ranks(group.cpu_group for group in groups)
        return self.weights.load(self._source_of(vllm_config, model_config, prefix), recipe, ranks)

    def get_all_weights(self, model_config: Any, model: torch.nn.Module) -> Checkpoint:
        return self._intercept(model, super().get_all_weights(model_config, model))

    def _source_of(self, config: Any, model: Any, prefix: str) -> Source:
        folder = model.model
        if not os.path.isdir(folder):
            folder, *_ = self._prepare_weights(model.model, None, model.revision, True, None)
        groups = get_tp_group(), get_pp_group(), get_dp_group()
        key = {
            "engine": f"vLLM {vllm.__version__}",
            "config": model.hf_config.to_dict() | {"_name_or_path": None},
            "class": (prefix, model.model_impl, model.runner_type, model.convert_type),
            "types": (model.dtype, model.quantization, model.quantization_config),
            "ranks": [(group.rank_in_group, group.world_size) for group in groups],
            "experts": config.parallel_config.enable_expert_parallel,
        }
        name = "vllm", model.hf_config.model_type, model.quantization or model.dtype
        return Source(name, folder, key, groups[0].world_size * groups[1].world_size)


def _settings_of(config: Any) -> dict[str, str]:
    parallel, kernels, multimodal = (
        config.parallel_config,
        config.kernel_config,
        config.model_config.multimodal_config,
    )
    factors = vllm.envs.compile_factors()
    settings = {name: factors[name] for name in os.environ if name in factors} | {
        "--attention-backend": config.attention_config.backend,
        "--kv-cache-dtype": config.cache_config.cache_dtype,
        "--enable-lora": config.lora_config is not None,
        "--linear-backend": kernels.linear_backend,
        "--moe-backend": kernels.moe_backend,
        "--all2all-backend": parallel.all2all_backend,
        "--expert-placement-strategy": parallel.expert_placement_strategy,
        "--decode-context-parallel-size": parallel.decode_context_parallel_size,
        "--mm-encoder-tp-mode": multimodal and multimodal.mm_encoder_tp_mode,
        "--ignore-patterns": config.load_config.ignore_patterns,
    }
    return {name: str(value) for name, value in settings.items()}
