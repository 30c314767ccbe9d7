"""The ways in which a process comes by a shared module."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

import torch

from resident._builder import Builder
from resident._dataset import Dataset
from resident._draft import Draft, offer
from resident._fingerprint import fingerprint
from resident._hints import Hints
from resident._lease import Socket
from resident.torch import _manifest, _structure
from resident.torch._manifest import MANIFEST, STRUCTURE, Manifest
from resident.torch._survey import Survey

Module = TypeVar("Module", bound=torch.nn.Module)


class PrivateLoadWarning(UserWarning):
    """A process had to run the builder, although it then got the shared weights."""


def share(
    name: str,
    build: Callable[[], Module],
    key: object = None,
    *,
    skeleton: Callable[[], Module] | None = None,
    private: Sequence[str] = (),
    device: object = None,
    durable: bool = False,
    hints: Hints | None = None,
    timeout: float | None = None,
    socket: Socket = None,
) -> Module:
    """Returns what `build` does, with its parameters and constant buffers in shared memory.

    One process calls `build`. The others get the module without loading or allocating its weights.
    Shared parameters are read-only and need no gradient. `key` and the last five arguments are as
    for `resident.get_or_create`.

    Args:
        build: Returns the module as it is to be used: cast, fused, quantised, and in `eval()`.
        skeleton: Constructs the same architecture without loading anything, and is called under
            `torch.device("meta")`. It is needed only where the module cannot be pickled, or was
            shared by another user or container.
        private: Patterns, such as "head.*", for tensors of which each process gets its own copy.

    Raises:
        ValueError: The name and key are shared with another architecture.
        TypeError: The module has a tensor that cannot be shared.

    Warns:
        PrivateLoadWarning: This process had to call `build` too, and says why.
    """
    builder = Builder(build, key)
    recipe = Recipe(name, builder.key, builder.outline, builder.run, private)

    def use(draft: Draft) -> Module:
        if draft.lease.is_loader:
            return recipe.publish(draft)
        dataset = Dataset(draft.lease)
        if skeleton is None:
            return recipe.attach(dataset)
        with torch.device("meta"):
            module = skeleton()
        return recipe.fill(module, dataset, _manifest.read_manifest(dataset))

    device = default_device(device)
    return offer(use, name, recipe.full_key, device, durable, hints, timeout, socket)


def default_device(device: object) -> object:
    if device not in (None, "cuda", torch.device("cuda")):
        return device
    if torch.cuda.is_initialized():
        return torch.cuda.current_device()
    return device if device or torch.version.cuda else "cpu"


@dataclass
class Recipe(Generic[Module]):
    """What a shared module is known by, and made from.

    Attributes:
        builder: A fingerprint of `build`, whose pickle no other builder may take for its own.
    """

    name: str
    key: str
    builder: str
    build: Callable[[], Module]
    private: Sequence[str]

    def __post_init__(self) -> None:
        self.private = [self.private] if isinstance(self.private, str) else sorted(self.private)

    @property
    def full_key(self) -> str:
        parts = self.key, self.private, torch.get_default_dtype()
        return f"module {_manifest.FORMAT} {fingerprint(parts)}"

    def publish(self, draft: Draft, consume: bool = False) -> Module:
        module = self.build()
        dataset, manifest = self._store(module, draft, consume)
        _manifest.bind(module, manifest, _manifest.tensors_of(dataset, manifest))
        torch.cuda.empty_cache()
        return module

    def attach(self, dataset: Dataset, skeleton: Callable[[], Module] | None = None) -> Module:
        """By the pickle if it can, else by the skeleton, and else by building it."""
        manifest = _manifest.read_manifest(dataset)
        try:
            if STRUCTURE not in dataset:
                raise TypeError(f"it cannot be pickled: {manifest['unpicklable']}")
            signed = _manifest.read_bytes(dataset, STRUCTURE)
            tensors = _manifest.tensors_of(dataset, manifest)
            return cast(Module, _structure.load(signed, tensors, dataset.device, self._purpose))
        except Exception as error:
            cause = f"{error}. A skeleton= would avoid that"
        try:
            module = skeleton() if skeleton else None
        except Exception as error:
            module, cause = None, f"it has no skeleton: {error}"
        if module is not None:
            return self.fill(module, dataset, manifest)

        module = self.fill(self.build(), dataset, manifest)
        torch.cuda.empty_cache()
        message = f"{self.name!r} is shared, but had to be loaded here first, because {cause}."
        warnings.warn(message, PrivateLoadWarning, stacklevel=6)
        return module

    def fill(self, module: Module, dataset: Dataset, manifest: Manifest) -> Module:
        _manifest.check_architecture(module, manifest, self.name)
        _manifest.bind(module, manifest, _manifest.tensors_of(dataset, manifest))
        return module

    def _store(self, module: Module, draft: Draft, consume: bool) -> tuple[Dataset, Manifest]:
        on_gpu = draft.lease.ordinal >= 0
        survey = Survey(module, self.private, on_gpu)
        manifest, arrays = survey.manifest, survey.arrays(consume)
        try:
            signed = _structure.dump(module, survey.tensors, self._purpose)
            arrays[STRUCTURE] = _manifest.as_bytes_array(signed)
        except Exception as error:
            manifest["unpicklable"] = str(error)
        arrays[MANIFEST] = _manifest.as_bytes_array(json.dumps(manifest).encode())
        try:
            draft.allocate(arrays)
        except MemoryError:
            if not on_gpu:
                raise
            survey.move_to_host()  # The GPU may have room for one copy.
            torch.cuda.empty_cache()
            draft.allocate(arrays)
        return draft.complete(arrays, {}), manifest

    @property
    def _purpose(self) -> str:
        return f"{self.full_key} {self.builder}"
