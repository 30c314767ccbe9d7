"""A from_pretrained for transformers models that shares their weights.

The weights are in the checkpoint's replica or in their own dataset, as _weights.py decides. The
rest is the structure: the manifest, the pickle and the private tensors. It is stored in a small
dataset for each set of options, and lets a later process skip the loader.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from resident import _labels
from resident._arrays import array_of_bytes
from resident._dataset import Dataset
from resident._draft import Draft, Request
from resident._fingerprint import fingerprint
from resident._hints import Hints
from resident._lease import Socket
from resident._open import reclaim, remove
from resident._origins import VersionOrigins
from resident._warnings import PrivateLoadWarning, warn
from resident.torch import _stored
from resident.torch._binding import Binder, bind_block
from resident.torch._bytes import read_bytes
from resident.torch._contents import Contents
from resident.torch._loading import loading_explicitly
from resident.torch._manifest import FORMAT, MANIFEST, Manifest, read_manifest
from resident.torch._model_files import (
    LOOKUP_OPTIONS,
    Directory,
    ModelFiles,
    find_files,
    is_quantised,
    needs_no_conversion,
)
from resident.torch._model_layout import ModelLayout
from resident.torch._share import default_device, labels_of_settings, sorted_patterns, torch_device
from resident.torch._weights import Prefetch, SharedWeights, open_source, share_weights

_IGNORED_OPTIONS = ("low_cpu_mem_usage", "tqdm_class")
UNSUPPORTED_OPTIONS = (
    "device_mesh",
    "distributed_config",
    "gguf_file",
    "output_loading_info",
    "tp_plan",
)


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

    `id_or_path` is a directory, a registered name or a model on the Hub, in that order. Processes
    share the weights whenever those are equal, whatever their options. Weights that need no
    conversion come from the checkpoint's own replica, if the server can read the files.

    `device_map` may name one device, or be "auto". The arguments that are not transformers' own are
    as for `share`.
    """
    for option in filter(options.get, UNSUPPORTED_OPTIONS):
        raise ValueError(
            f"{option} is not supported here. Call from_pretrained in a builder for share()."
        )
    mapped = only_device(options.pop("device_map", None))
    source = os.fspath(id_or_path)
    device = default_device(mapped if device is None else device)
    request = Request(dataset_name(source), device, durable, hints, timeout, socket)
    request = request.without_private_bytes()  # A model may take several acquires.
    with loading_explicitly():
        files = find_files(source, options, request)
        model = PretrainedModel(
            cls, cls.from_pretrained, source, files, arguments, options, request, private
        )
        shared = model.through_structure()
        shared = model.through_loader(torch_device(device)) if shared is None else shared
    if hints and hints.private_bytes:
        reclaim_options: dict[str, Any] = {"priority": hints.priority, "deadline": hints.deadline}
        reclaim(hints.private_bytes, device=device, promise=True, socket=socket, **reclaim_options)
    return shared


def dataset_name(source: str) -> str:
    return (
        re.sub(r"[^A-Za-z0-9_.-]", "_", os.path.basename(os.path.abspath(source)))[:50] or "model"
    )


def labels_of_model(source: str, revision: object) -> dict[str, str]:
    labels = {"model": os.path.abspath(source) if os.path.isdir(source) else source}
    return labels | ({"revision": revision} if isinstance(revision, str) else {})


def only_device(device_map: object) -> object:
    """Returns the single device that a device map names, or None if the map leaves the choice."""
    if isinstance(device_map, dict):
        devices = {
            f"cuda:{one}" if isinstance(one, int) else str(one) for one in device_map.values()
        }
        if len(devices) != 1:
            raise ValueError(
                f"a shared model is on one device, and device_map names {sorted(devices)}"
            )
        return devices.pop()
    is_open = device_map in ("auto", "balanced", "balanced_low_0", "sequential")
    return None if is_open else device_map


class _OutdatedError(Exception):
    """A structure refers to weights that no longer exist. The argument is the structure's name."""


class _Loaded(NamedTuple):
    """The loader's result. `is_random` means that it randomly initialized missing weights."""

    model: Any
    model_layout: ModelLayout
    shared: list[SharedWeights]
    is_random: bool


@dataclasses.dataclass
class PretrainedModel:
    """One call of from_pretrained.

    Attributes:
        loader: The from_pretrained of `cls`.
        request: The request with which the weights are acquired.
        transparent: As for `bind_block`.
    """

    cls: Any
    loader: Callable[..., Any]
    source: str
    files: ModelFiles
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    request: Request
    private: Sequence[str] = ()
    transparent: bool = False
    _loaded: _Loaded | None = dataclasses.field(default=None, init=False)

    def __post_init__(self) -> None:
        import transformers

        labels = labels_of_model(self.source, self.files.identity)
        labels |= labels_of_settings(self.private) | {"transformers": transformers.__version__}
        labels["builder"] = f"{self.cls.__name__}.from_pretrained"
        self.request = dataclasses.replace(self.request, labels=labels)

    def through_structure(self) -> Any:
        """Returns the model by way of its shared structure, which it stores if there is none.

        Returns None if each process must run the loader: for an adapter, or for random new weights.
        """
        if self.files.identity is None:
            return None
        request = dataclasses.replace(self.request, name=f"{self.request.name}.structure")
        for local in (isinstance(self.files, Directory), True):
            try:
                return dataclasses.replace(request, local=local).offer(self._key, self._use)
            except _OutdatedError as outdated:
                with contextlib.suppress(FileNotFoundError):
                    remove(outdated.args[0], socket=request.socket)
            except PermissionError as error:  # A tenant that may only read can build nothing.
                if getattr(error, "reason", None) != "NOT_PERMITTED":
                    raise
        return None

    def through_loader(self, device: torch.device) -> Any:
        """Runs transformers' loader, and then shares the weights that equal other processes'."""
        model, model_layout, shared, _ = self._load(device)
        places = {span: each.dataset[name] for each in shared for span, name in each.names.items()}
        for span in model_layout.spans:
            tensors = [found.tensor for found in span.found]
            if span in places:
                bind_block(span.block, tensors, places[span], str(device), self.transparent)
                continue
            span.move_to("cpu" if span.block["on_host"] else device)
            if span.block["sharing"] == "read-only" and not self.transparent:
                for tensor in tensors:  # The weight is frozen in every process, shared or not.
                    tensor.requires_grad_(False)
        torch.cuda.empty_cache()
        return model

    @functools.cached_property
    def _key(self) -> str:
        import transformers

        options = {
            k: v for k, v in self.options.items() if k not in LOOKUP_OPTIONS + _IGNORED_OPTIONS
        }
        older = options.pop("torch_dtype", None)
        options["dtype"] = str(options.get("dtype") or older).removeprefix("torch.")
        model = self.cls, os.fsencode(self.source), self.files.identity, self.arguments
        how = sorted(options.items()), sorted_patterns(self.private), str(torch.get_default_dtype())
        key = fingerprint((torch, transformers, model, how), origins=VersionOrigins())
        return f"pretrained {FORMAT} {key}"

    def _labels_of_options(self) -> dict[str, str]:
        """The options that say where to find the files may hold a token, and are left out."""
        return {
            f"option {name}": _labels.describe(value, is_public="token" not in name)
            for name, value in self.options.items()
            if name not in LOOKUP_OPTIONS + _IGNORED_OPTIONS
        }

    def _use(self, draft: Draft) -> Any:
        device = _stored.device_of(draft)
        if draft.lease.is_loader:
            return self._store(draft, device)
        structure = Dataset(draft.lease)
        return self._read(structure, device) if MANIFEST in structure else None

    def _store(self, draft: Draft, device: torch.device) -> Any:
        model, model_layout, shared, is_random = self._load(device)
        draft.labels |= self._labels_of_options()
        # Each process must draw its own random weights, as it would without Resident.
        if is_random:
            marker = {"@random": array_of_bytes(b"\0")}
            draft.allocate(marker)
            draft.complete(marker, {})
            return None

        for index, each in enumerate(shared):
            for span, name in each.names.items():
                span.block["source"] = index, name
        manifest = model_layout.manifest()
        manifest["sources"] = [each.source for each in shared]
        structure = _stored.store_model(draft, model, model_layout, manifest, self._key, {})
        self._binder(manifest, structure, [each.dataset for each in shared]).bind(
            model_layout.tensors
        )
        torch.cuda.empty_cache()
        return model

    def _read(self, structure: Dataset, device: torch.device) -> Any:
        """Restores the model from the pickle if possible, else a skeleton, else with the loader."""
        manifest = read_manifest(structure)
        request = dataclasses.replace(self.request, local=isinstance(self.files, Directory))
        sources = [open_source(source, request) for source in manifest["sources"]]
        if any(dataset is None for dataset in sources):
            raise _OutdatedError(structure.name)
        binder = self._binder(manifest, structure, [each for each in sources if each is not None])
        try:
            return _stored.unpickle_model(binder, self._key)
        except Exception as error:
            cause = str(error)
        is_converted = any(source["key"] for source in manifest["sources"])
        if is_converted and manifest["is_complete"] and not self._is_quantised:
            try:
                model = self._call_loader(device_map="meta")
                vars(model).pop("hf_device_map", None)  # `generate` would put its cache on "meta".
                binder.fill(Contents(model, is_skeleton=True), self.request.name)
                return model
            except Exception as error:
                cause += f", and it has no skeleton: {error}"
        model = self.through_loader(device)
        if is_converted and not self.transparent:
            message = f"{self.request.name!r} is shared, but had to be loaded here first, because"
            warn(f"{message} {cause}.", PrivateLoadWarning)
        return model

    def _binder(self, manifest: Manifest, structure: Dataset, sources: list[Dataset]) -> Binder:
        for dataset in sources:  # The structure stays resident while the weights are in use.
            dataset._held().dependencies.append(structure)
        if not self.transparent:
            _stored.warn_of_unshared(self.request.name, manifest)
        return Binder(manifest, structure, sources, self.transparent)

    @property
    def _is_quantised(self) -> bool:
        return is_quantised(self.files, self.options)

    def _load(self, device: torch.device) -> _Loaded:
        """Loads the model on the CPU, which only maps the files, or on `device` to quantise."""
        if self._loaded is None:
            labels = {**self.request.labels, **self._labels_of_options()}
            request = dataclasses.replace(self.request, device=device, labels=labels)
            directory = self.files.directory
            is_usable = not request.durable and needs_no_conversion(self.files, self.options)
            prefetch = Prefetch(directory, request) if directory and is_usable else None
            where = device if self._is_quantised else torch.device("cpu")
            before = _random_state(where)
            if self._is_quantised:
                model = self._call_loader(device_map={"": str(device)})
            else:
                model = self._load_mapped()
            is_random = _random_state(where) != before
            model_layout = ModelLayout(model, sorted_patterns(self.private), device)
            shared = share_weights(model_layout.spans, request, prefetch=prefetch)
            self._loaded = _Loaded(model, model_layout, shared, is_random)
        return self._loaded

    def _load_mapped(self) -> Any:
        """Loads the model so that its weights stay in the mapped checkpoint.

        transformers 4.50 copies the weights out of a sharded checkpoint unless low_cpu_mem_usage is
        set. With that option, it leaves some missing weights uninitialised, and others on the meta
        device and unreported. So a model that lacks any weight is loaded again in the usual way.
        """
        import transformers
        from transformers.utils import is_accelerate_available

        would_copy = transformers.__version__.startswith("4.50.") and self.files.directory
        if would_copy and is_accelerate_available():
            random_state = torch.get_rng_state()
            model, report = self._call_loader(low_cpu_mem_usage=True, output_loading_info=True)
            has_data = not any(weight.is_meta for weight in model.parameters())
            if has_data and not report["missing_keys"] and not report["mismatched_keys"]:
                return model
            del model
            torch.set_rng_state(random_state)
        return self._call_loader()

    def _call_loader(self, **more: object) -> Any:
        is_default = torch.get_default_device().type == "cpu"
        with contextlib.nullcontext() if is_default else torch.device("cpu"):
            return self.files.load(self.loader, self.arguments, self.options | more)


def _random_state(device: torch.device) -> list[bytes]:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [read_bytes(state) for state in (torch.get_rng_state(), *on_gpu)]
