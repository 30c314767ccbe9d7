"""Makes one of SGLang's own loaders share the weights that it loads."""

from __future__ import annotations

import os
import re
from typing import Any

import sglang
import torch
from sglang.srt.runtime_context import get_parallel, get_server_args

from resident.engines._loaded import UNSUPPORTED_LOADER, Intercept, Recipe
from resident.engines._ranks import Ranks
from resident.engines._weights import SharedWeights, Source

_FOREIGN = tuple(
    f"sglang.srt.{name}." for name in ("configs", "distributed", "runtime_context", "server_args")
)

# The arguments that may choose kernels or divide the weights in another way.
_SETTINGS = re.compile(
    r".*(attention_backend|gemm|moe|quant|fusion|fp32|torchao).*|(enable_)?(dp|ep)_.*"
    r"|kv_cache_dtype|enable_lora|enable_deterministic_inference|rl_on_policy_target"
)


def share_with(loader: Any, weights: SharedWeights) -> None:
    """Replaces the loader's `load_model`."""
    if not hasattr(loader, "_get_all_weights"):
        raise RuntimeError(UNSUPPORTED_LOADER)
    load_as_usual, read_checkpoint = loader.load_model, loader._get_all_weights

    def load_model(*, model_config: Any, device_config: Any) -> torch.nn.Module:
        def load(intercept: Intercept) -> torch.nn.Module:
            loader._get_all_weights = lambda config, model: intercept(
                model, read_checkpoint(config, model)
            )
            try:
                return load_as_usual(model_config=model_config, device_config=device_config)
            finally:
                del loader._get_all_weights

        device = torch.empty(0, device=device_config.device).device
        recipe = Recipe(load, device, _settings(), _FOREIGN)
        ranks = Ranks([get_parallel().tp_group.cpu_group])
        return weights.load(_source_of(loader, model_config), recipe, ranks)

    loader.load_model = load_model


def _source_of(loader: Any, model: Any) -> Source:
    folder = model.model_path
    if not os.path.isdir(folder):
        folder, *_ = loader._prepare_weights(model.model_path, model.revision, True)
    groups = get_parallel().tp_group, get_parallel().pp_group
    key = {
        "engine": f"SGLang {sglang.__version__}",
        "config": model.hf_config.to_dict() | {"_name_or_path": None},
        "class": (model.model_impl, model.is_draft_model, loader.load_config.draft_model_idx),
        "types": (model.dtype, model.quantization),
        "ranks": [(group.rank_in_group, group.world_size) for group in groups],
        "experts": get_server_args().ep_size,
    }
    name = "sglang", model.hf_config.model_type, model.quantization or model.dtype
    return Source(name, folder, key, groups[0].world_size * groups[1].world_size)


def _settings() -> dict[str, str]:
    arguments = get_server_args()
    given = {name: getattr(arguments, name) for name in filter(_SETTINGS.fullmatch, dir(arguments))}
    flags = {
        "--" + name.replace("_", "-"): str(value)
        for name, value in given.items()
        if isinstance(value, str | int | None) and not name.startswith("_")
    }
    return flags | {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("SGLANG_", "SGL_")) and _SETTINGS.fullmatch(name.lower())
    }
