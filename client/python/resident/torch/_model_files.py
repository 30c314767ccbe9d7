"""Finds a transformers model's files: in a directory, on the Hub, or under a registered name."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import torch

from resident import _commands, _native
from resident._data_files import state_of_directory
from resident._dataset import Dataset
from resident._draft import Request
from resident._lease import socket_path
from resident.torch._guard import guard_tensor
from resident.torch._memory import Memory
from resident.torch._process_state import mark_unmodified

# These options only say how the files are found. The key has the resulting commit instead.
LOOKUP_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "token")

_CONFIG, _GENERATION_CONFIG = "config.json", "generation_config.json"


class ModelFiles(Protocol):
    """The files of one model.

    Attributes:
        identity: A value that changes whenever the files do. None if they refer to other files, as
            an adapter's do.
        config: The contents of config.json, or empty.
        directory: The files' local directory, if this process has one.
    """

    identity: object
    config: bytes
    directory: Path | None

    def load(self, loader: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any: ...


def find_files(source: str, options: dict[str, Any], request: Request | None) -> ModelFiles:
    """Finds the files of `source`. With a `request`, it may be a name on that request's server."""
    if os.path.isdir(source):
        return Directory(source, options)
    if request and "/" not in source:
        try:
            return RegisteredName(source, request)
        except _NoConfigError as unusable:  # An unrelated dataset may have the name of a Hub model.
            with contextlib.suppress(OSError):
                if (repository := HubRepository(source, options)).config:
                    return repository
            raise ValueError(*unusable.args) from None
        except (FileNotFoundError, ValueError):
            pass
    return HubRepository(source, options)


class Directory:
    def __init__(self, source: str, options: dict[str, Any]) -> None:
        self._source = source
        self._path = Path(source, options.get("subfolder") or "").resolve()
        self._state = state_of_directory(str(self._path))
        is_adapter = (self._path / "adapter_config.json").exists()
        self.identity: object = None if is_adapter else (bytes(self._path), self._state)
        self.config = _read(self._path / _CONFIG)
        self.directory: Path | None = self._path

    def load(self, loader: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        model = loader(self._source, *arguments, **options)
        if state_of_directory(str(self._path)) != self._state:
            raise RuntimeError(f"{self._source} changed while it was loading. Try again.")
        return model


class HubRepository:
    def __init__(self, source: str, options: dict[str, Any]) -> None:
        from transformers.utils import cached_file

        subfolder = options.get("subfolder") or ""
        lookup_options = {name: options[name] for name in LOOKUP_OPTIONS if name in options}
        lookup_options |= {"subfolder": subfolder, "_raise_exceptions_for_missing_entries": False}
        config = cached_file(source, _CONFIG, **lookup_options)
        self._source = source
        self.identity: object = config and Path(config).parents[len(Path(subfolder).parts)].name
        self.config = _read(Path(config)) if config else b""
        self.directory = Path(config).parent if config else None

    def load(self, loader: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        pinned = {"revision": self.identity} if self.identity else {}
        return loader(self._source, *arguments, **(options | pinned))


class RegisteredName:
    """A model whose weights are a registered dataset, with its configuration beside the source."""

    def __init__(self, name: str, request: Request) -> None:
        # An unknown name fails faster here than in the subprocess below.
        _native.current_version(socket=socket_path(request.socket), name=name)
        described = _commands.describe_dataset(name, request.socket)
        self._name, self._request = name, request
        self._version = int(described["version"])
        directory = _directory_of(described)
        self._texts = {
            file: _read_beside(directory, file, request) for file in (_CONFIG, _GENERATION_CONFIG)
        }
        self.config = self._texts[_CONFIG]
        if not self.config:
            raise _NoConfigError(
                f"{name!r} is registered, but there is no {_CONFIG} beside its source that this"
                " process may read. Register the model's directory, or its hf:// address."
            )
        self.identity: object = self._version, self._texts
        self.directory: Path | None = None

    def load(self, loader: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        dataset = Dataset(self._request.open(self._name))
        if dataset.version != self._version:
            raise RuntimeError(f"{self._name!r} changed while it was loading. Try again.")
        cls, has_own_config = loader.__self__, "generation_config" in options
        options = self._with_configs(
            cls, {k: v for k, v in options.items() if k not in LOOKUP_OPTIONS}
        )
        if not hasattr(cls, "config_class"):  # An Auto class cannot load without a path.
            with torch.device("meta"):
                cls = type(cls.from_config(copy.deepcopy(options["config"])))
            if cls.config_class is not type(options["config"]):
                options["config"] = options["config"].get_text_config()
        if dataset.device != "cpu" and options.get("device_map") != "meta":
            options["device_map"] = {"": dataset.device}
        memories = {name: Memory(tensor, "copy-on-write") for name, tensor in dataset.items()}
        state = {name: guard_tensor(memory.map(), memory) for name, memory in memories.items()}
        with _skip_allocator_warmup():
            model = cls.from_pretrained(None, *arguments, state_dict=state, **options)
        model.name_or_path = model.config.name_or_path = self._name
        if model.can_generate() and not has_own_config:
            mark_unmodified(model.generation_config)
        return model

    def _with_configs(self, cls: Any, options: dict[str, Any]) -> dict[str, Any]:
        """Returns the loader's options, with those that change the configuration merged into it."""
        import transformers

        with tempfile.TemporaryDirectory() as directory:
            for file, text in self._texts.items():
                Path(directory, file).write_bytes(text)
            if "config" not in options:
                kept = {name: options.pop(name) for name in _FOR_THE_LOADER if name in options}
                kind = getattr(cls, "config_class", transformers.AutoConfig)
                config, rest = kind.from_pretrained(directory, return_unused_kwargs=True, **options)
                rest.pop("name_or_path", None)
                options = rest | kept | {"config": config}
            if self._texts[_GENERATION_CONFIG] and "generation_config" not in options:
                generation = transformers.GenerationConfig.from_pretrained(directory)
                options["generation_config"] = generation
        return options


class _NoConfigError(Exception):
    """A registered name has no configuration."""


_FOR_THE_LOADER = ("dtype", "torch_dtype", "quantization_config", "attn_implementation")


def is_quantised(files: ModelFiles, options: dict[str, Any]) -> bool:
    asked = any(map(options.get, ("quantization_config", "load_in_4bit", "load_in_8bit")))
    stored = json.loads(files.config or "{}").get("quantization_config")
    return bool(asked or stored or getattr(options.get("config"), "quantization_config", None))


def needs_no_conversion(files: ModelFiles, options: dict[str, Any]) -> bool:
    """Guesses from the configuration whether the loader will leave the weights unchanged."""
    import transformers

    config = json.loads(files.config or "{}")
    stored = config.get("dtype") or config.get("torch_dtype")
    is_before_5 = transformers.__version__.startswith("4.")
    wanted = options.get("dtype") or options.get("torch_dtype") or "float32" * is_before_5 or "auto"
    stacks_experts = b"expert" in files.config and not is_before_5
    if stacks_experts or is_quantised(files, options) or options.get("variant"):
        return False
    return str(wanted).removeprefix("torch.") in ("auto", stored)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _directory_of(described: dict[str, Any]) -> str:
    """Returns the path or URL of the directory that has a dataset's files, or "" if it has none."""
    source = described.get("source") or {}
    place = str(source.get("path") or source.get("url") or "").rstrip("/")
    if place.endswith((".safetensors", ".json")):
        place = place.rpartition("/")[0]
    if commit := described.get("commit"):
        return re.sub(r"^(hf://[^/]+/[^/@]+)(@[^/]*)?", rf"\1@{commit}", place)
    return place


def _read_beside(directory: str, file: str, request: Request) -> bytes:
    """Reads a file directly if possible, and else through the server. Returns b"" if absent."""
    if not directory or os.path.isfile(f"{directory}/{_CONFIG}"):
        return _read(Path(directory, file)) if directory else b""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        on_host = Request(file, "cpu", timeout=request.timeout, socket=request.socket)
        text = Dataset(on_host.open(f"{directory}/{file}"))["data"]
        return ctypes.string_at(text.address, text.nbytes)
    return b""


@contextlib.contextmanager
def _skip_allocator_warmup() -> Iterator[None]:
    """Stops transformers from reserving the model's size on the GPU, since it will copy nothing."""
    from transformers import modeling_utils

    warm_up = getattr(modeling_utils, "caching_allocator_warmup", None)
    modeling_utils.caching_allocator_warmup = lambda *arguments, **options: None
    try:
        yield
    finally:
        modeling_utils.caching_allocator_warmup = warm_up
