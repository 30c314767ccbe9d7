"""Shares whatever model a builder returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar, cast

import torch

from resident import _labels
from resident._builder import Builder
from resident._dataset import Dataset
from resident._draft import Draft, Request
from resident._fingerprint import fingerprint
from resident._fixed_origins import FixedOrigins
from resident._hints import Hints
from resident._lease import Socket
from resident._warnings import PrivateLoadWarning, warn
from resident.torch import _process_state, _stored
from resident.torch._binding import Binder
from resident.torch._contents import Contents
from resident.torch._loading import loading_explicitly
from resident.torch._manifest import FORMAT, read_manifest
from resident.torch._model_layout import ModelLayout, contents_on

Model = TypeVar("Model")


def share(
    name: str,
    build: Callable[[], Model],
    key: object = None,
    *,
    skeleton: Callable[[], Model] | None = None,
    private: Sequence[str] = (),
    device: object = None,
    durable: bool = False,
    hints: Hints | None = None,
    timeout: float | None = None,
    socket: Socket = None,
    labels: Mapping[str, str] | None = None,
) -> Model:
    """Returns the result of `build`, with its parameters and constant tensors in shared memory.

    One process calls `build`. The others get the model without loading or allocating its weights.
    Shared parameters are read-only and need no gradient. `key` and the last six arguments are as
    for `resident.get_or_create`.

    Args:
        build: Returns a module, or whatever holds modules, such as a pipeline, a tuple or a dict.
            The result must be ready to use: cast, fused, quantised, and in `eval()`.
        skeleton: Constructs the same architecture without loading anything, and is called under
            `torch.device("meta")`. It is needed only where the model cannot be pickled, or was
            shared by another user or container.
        private: Patterns, such as "head.*", for tensors of which each process gets its own copy.

    Raises:
        ValueError: The name and key are shared with another architecture.
        TypeError: The result has neither a module nor a tensor.

    Warns:
        PrivateLoadWarning: This process had to call `build` too, and says why.
        PrivateTensorWarning: A part cannot be shared, and each process has its own.
    """
    builder = Builder(build, key)
    facts = _labels.checked(labels) | labels_of_settings(private)
    request = Request(name, default_device(device), durable, hints, timeout, socket, labels=facts)
    model = _BuiltModel(name, builder, skeleton, sorted_patterns(private))
    with loading_explicitly():
        if key is not None:
            # Data that was stored in format 1 keeps its name, so it is looked up by that format's
            # rules.
            first = builder.key, model.private, torch.get_default_dtype()
            first_key = f"module 1 {fingerprint(first, origins=FixedOrigins())}"
            if lease := request.find(first_key):
                code_fingerprint = fingerprint(build, lenient=True, origins=FixedOrigins())
                return model.read(Dataset(lease), f"{first_key} {code_fingerprint}")
        parts = builder.key, model.private, str(torch.get_default_dtype()), str(torch.__version__)
        full_key = f"module {FORMAT} {fingerprint(parts)}"
        purpose = f"{full_key} {builder.code_fingerprint}"  # No other builder may load this pickle.
        return builder.obtain(
            request,
            full_key,
            read=lambda dataset: model.read(dataset, purpose),
            store=lambda draft, metadata: model.store(draft, purpose, metadata),
        )


def default_device(device: object) -> object:
    if device not in (None, "cuda", torch.device("cuda")):
        return device
    if torch.cuda.is_initialized():
        return torch.cuda.current_device()
    return device if device or torch.version.cuda else "cpu"


def torch_device(device: object) -> torch.device:
    """Returns the torch device for a result of `default_device`."""
    text = str(device)
    if text in ("cpu", "host") or (device is None and not torch.cuda.is_available()):
        return torch.device("cpu")
    if text in ("None", "cuda"):
        return torch.device("cuda", torch.cuda.current_device())
    for ordinal in range(torch.cuda.device_count()) if text.startswith("GPU-") else ():
        if f"GPU-{torch.cuda.get_device_properties(ordinal).uuid}".startswith(text):
            return torch.device("cuda", ordinal)
    return torch.device("cuda", int(text)) if text.isdigit() else torch.device(text)


def labels_of_settings(private: Sequence[str]) -> dict[str, str]:
    """Returns the labels for the parts that every model's key has."""
    labels = {"torch": str(torch.__version__), "default dtype": str(torch.get_default_dtype())}
    return labels | ({"private": ", ".join(sorted_patterns(private))} if private else {})


def sorted_patterns(private: Sequence[str]) -> list[str]:
    return [private] if isinstance(private, str) else sorted(private)


@dataclasses.dataclass
class _BuiltModel(Generic[Model]):
    name: str
    builder: Builder[Model]
    skeleton: Callable[[], Model] | None
    private: list[str]
    settings: dict[str, object] = dataclasses.field(default_factory=_process_state.settings)

    def store(self, draft: Draft, purpose: str, metadata: dict[str, str]) -> Model:
        root = self.builder.run()
        model_layout = ModelLayout(root, self.private, _stored.device_of(draft))
        if not (
            model_layout.contents.modules or model_layout.spans or model_layout.contents.unshareable
        ):
            raise TypeError(
                f"the builder returned a {type(root).__name__}, which is not a torch.nn.Module and"
                " holds none"
            )
        manifest = model_layout.manifest()
        for setting, value in _process_state.settings().items():
            if value != self.settings[setting]:
                manifest["unpicklable"] = f"the builder changes {setting} for its whole process"
        dataset = _stored.store_model(draft, root, model_layout, manifest, purpose, metadata)
        Binder(manifest, dataset).bind(model_layout.tensors)
        torch.cuda.empty_cache()
        _stored.warn_of_unshared(self.name, manifest)
        return root

    def read(self, dataset: Dataset, purpose: str) -> Model:
        """Restores the model from the skeleton if given, else the pickle, else by building it."""
        binder = Binder(read_manifest(dataset), dataset)
        _stored.warn_of_unshared(self.name, binder.manifest)
        is_complete = binder.manifest.get("is_complete", True)
        if self.skeleton and is_complete:
            with torch.device("meta"):
                root = self.skeleton()
            binder.fill(Contents(root, is_skeleton=True), self.name)
            return root
        try:
            return cast(Model, _stored.unpickle_model(binder, purpose))
        except Exception as error:
            cause = f"{error}." + " A skeleton= would avoid that." * is_complete

        root = self.builder.run()
        binder.fill(contents_on(root, torch.device(dataset.device)), self.name)
        torch.cuda.empty_cache()
        message = f"{self.name!r} is shared, but had to be loaded here first, because {cause}"
        warn(message, PrivateLoadWarning)
        return root
