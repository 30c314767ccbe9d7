"""transformers' from_pretrained, shared."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from resident._dataset import Dataset
from resident._draft import Draft, offer
from resident._fingerprint import fingerprint
from resident._hints import Hints
from resident._lease import Socket
from resident._origins import state_of_directory
from resident.torch._share import Recipe, default_device

# They say how the files are found. The commit that they lead to stands for them in the key.
_FINDING = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "token")
_WITHOUT_EFFECT = ("low_cpu_mem_usage", "tqdm_class")
_REFUSED = ("device_mesh", "distributed_config", "gguf_file", "output_loading_info", "tp_plan")


def from_pretrained(
    cls: Any,
    id_or_path: str | os.PathLike[str],
    *arguments: Any,
    private: Sequence[str] = (),
    device: object = None,
    durable: bool = False,
    hints: Hints | None = None,
    timeout: float | None = None,
    socket: Socket = None,
    **options: Any,
) -> Any:
    """`cls.from_pretrained(id_or_path, ...)`, on the current GPU and with its weights shared.

    Processes share when their class, library versions and options are the same, and the revision
    leads to the same commit or the directory is unchanged. The first loads the model on the CPU
    and moves it over tensor by tensor, so there is never a second copy.

    `device_map` may name one device, or be "auto". The arguments that are not transformers' own are
    as for `share`.
    """
    for option in filter(options.get, _REFUSED):
        raise ValueError(
            f"{option} is not supported here. Call from_pretrained in a builder for share()."
        )
    mapped = _only_device(options.pop("device_map", None))
    source = os.fspath(id_or_path)
    files, found = _resolve(source, options)
    shaping = {k: v for k, v in sorted(options.items()) if k not in _FINDING + _WITHOUT_EFFECT}
    key = fingerprint((cls, torch, files, arguments, _with_dtype(shaping)))

    def load(**more: str) -> Any:
        with torch.device("cpu"):
            return cls.from_pretrained(source, *arguments, **(options | found | more))

    name = (
        re.sub(r"[^A-Za-z0-9_.-]", "_", os.path.basename(os.path.abspath(source)))[:64] or "model"
    )
    recipe = Recipe(name, key, key, load, private)
    device = default_device(mapped if device is None else device)

    def load_unchanged() -> Any:
        model = load()
        if os.path.isdir(source) and _resolve(source, options)[0] != files:
            raise RuntimeError(f"{source} changed while it was loading. Try again.")
        return model

    def use(draft: Draft) -> Any:
        if not draft.lease.is_loader:
            return recipe.attach(Dataset(draft.lease), skeleton=lambda: load(device_map="meta"))
        return dataclasses.replace(recipe, build=load_unchanged).publish(draft, consume=True)

    return offer(use, name, recipe.full_key, device, durable, hints, timeout, socket)


def _only_device(device_map: object) -> object:
    if isinstance(device_map, dict):
        devices = {
            f"cuda:{one}" if isinstance(one, int) else str(one) for one in device_map.values()
        }
        if len(devices) != 1:
            raise ValueError(
                f"a shared model is on one device, and device_map names {sorted(devices)}"
            )
        return devices.pop()
    return None if device_map in ("auto", "balanced", "sequential") else device_map


def _with_dtype(options: dict[str, Any]) -> dict[str, Any]:
    """The spellings of one dtype make one key."""
    older = options.pop("torch_dtype", None)
    dtype = options.pop("dtype", None) or older
    return options | {"dtype": str(dtype).removeprefix("torch.")}


def _resolve(source: str, options: dict[str, Any]) -> tuple[object, dict[str, str]]:
    """What identifies the files, and the options that make transformers load those very ones."""
    from transformers.utils import cached_file

    subfolder = options.get("subfolder") or ""
    finding = {name: options[name] for name in _FINDING if name in options}
    if os.path.isdir(source):
        directory = Path(source, subfolder).resolve()
        if (directory / "adapter_config.json").exists():
            raise ValueError(
                f"{source} is an adapter. Share its base model, and add it to that with peft."
            )
        return (os.fsencode(directory), state_of_directory(str(directory))), {}
    config = Path(cached_file(source, "config.json", subfolder=subfolder, **finding) or "")
    commit = config.parents[len(Path(subfolder).parts)].name
    return (source.encode(), commit), {"revision": commit}
