"""The wrappers that replace each framework's loader under `resident run`. See _import_hooks.py."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch

from resident._draft import Request
from resident.torch import _run_hooks
from resident.torch._loading import is_loading, loading_explicitly
from resident.torch._model_files import find_files
from resident.torch._pretrained import (
    UNSUPPORTED_OPTIONS,
    PretrainedModel,
    dataset_name,
    only_device,
)
from resident.torch._run_models import LoadedModel, models_in

Loader = Callable[..., Any]

# With any of these options, transformers decides the placement or does more than a stored structure
# can reproduce.
_NEEDS_ORDINARY_LOAD = (
    *UNSUPPORTED_OPTIONS,
    "max_memory",
    "state_dict",
    "tp_size",
    "use_kernels",
    "force_download",
)


def load_transformers(original: Loader, cls: Any, /, *arguments: Any, **options: Any) -> Any:
    source = arguments[0] if arguments else options.get("pretrained_model_name_or_path")
    if arguments and source and not is_loading.get():
        random_state = torch.get_rng_state()
        # After a failure, the ordinary load below reports any real error.
        with contextlib.suppress(Exception), loading_explicitly():
            model = _load_onto_gpu(original, cls, os.fspath(source), arguments[1:], dict(options))
            if model is not None:
                return model
        torch.set_rng_state(random_state)
    return _load_and_share(lambda: original(cls, *arguments, **options), source, options)


def load_diffusers(original: Loader, cls: Any, /, *arguments: Any, **options: Any) -> Any:
    source = arguments[0] if arguments else options.get("pretrained_model_name_or_path")
    return _load_and_share(lambda: original(cls, *arguments, **options), source, options)


def load_timm(original: Loader, /, *arguments: Any, **options: Any) -> Any:
    given = inspect.signature(original).bind_partial(*arguments, **options).arguments
    if not given.get("pretrained") and not given.get("checkpoint_path"):
        return original(*arguments, **options)
    return _load_and_share(lambda: original(*arguments, **options), given.get("model_name"), {})


def load_sentence_transformer(
    original: Loader, self: Any, /, *arguments: Any, **options: Any
) -> Any:
    """Shares the modules other than the encoder, which transformers loads, such as embeddings."""
    original(self, *arguments, **options)
    source = arguments[0] if arguments else options.get("model_name_or_path")
    for name, module in self.named_children() if source and not is_loading.get() else ():
        if not models_in(module) and any(True for _ in module.parameters()):
            _share(module, f"{source}.{name}")


def _load_and_share(load: Callable[[], Any], source: object, options: dict[str, Any]) -> Any:
    if is_loading.get():
        return load()
    with loading_explicitly():
        result = load()
    model = result[0] if isinstance(result, tuple) else result  # output_loading_info gives a tuple.
    if isinstance(model, torch.nn.Module):
        known = source if isinstance(source, str | os.PathLike) else type(model).__name__
        subfolder = options.get("subfolder")
        _share(model, f"{known}.{subfolder}" if subfolder else known)
    return result


def _share(model: torch.nn.Module, source: object) -> None:
    _run_hooks.install()
    LoadedModel(model, source).share_in_place([model])


def _load_onto_gpu(
    original: Loader, cls: Any, source: str, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """Loads directly into shared memory. Returns None unless the device map is a single GPU."""
    import transformers

    device = _gpu_of(options.pop("device_map", None))
    if device is None or any(map(options.get, _NEEDS_ORDINARY_LOAD)):
        return None
    request = Request(dataset_name(source), device)
    files = find_files(source, options, None)
    # A subclass's own from_pretrained has run already, and must not run again.
    load = functools.partial(original, cls)
    call = PretrainedModel(cls, load, source, files, arguments, options, request, transparent=True)
    if (model := call.through_structure()) is None:
        return None
    # Later versions record the map only if it has several devices.
    if transformers.__version__.startswith("4."):
        model.hf_device_map = {"": device}
    _run_hooks.install()
    LoadedModel(model, source).report_sharing([model], "its weights differ from the others'")
    return model


def _gpu_of(device_map: object) -> torch.device | None:
    from transformers import modeling_utils

    if device_map is None or not torch.cuda.device_count():
        return None
    # If transformers has this function, it interprets "cuda" as the GPU of the local rank.
    normalise = getattr(modeling_utils, "check_and_set_device_map", lambda given: given)
    named = only_device(normalise(device_map))
    if named is None:
        return torch.device("cuda", 0) if torch.cuda.device_count() == 1 else None
    device = torch.device("cuda", named) if isinstance(named, int) else torch.device(str(named))
    if device == torch.device("cuda"):
        return torch.device("cuda", torch.cuda.current_device())
    return device if device.type == "cuda" else None
