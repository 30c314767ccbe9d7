"""A loaded model, what the load changed in it, and how a dataset stores that."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import gc
import json
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypedDict

import torch

import resident
from resident.engines._dummy import DummyWeights
from resident.engines._snapshot import Snapshot, has_memory
from resident.engines._storages import (
    ZeroNewMemory,
    are_equal,
    bytes_of,
    is_large,
    is_uniform,
    move_to,
    point_at,
    storage_id,
)

Checkpoint = Iterable[tuple[str, torch.Tensor]]
Intercept = Callable[[torch.nn.Module, Checkpoint], Checkpoint]

# The dataset has this JSON, and a tensor of bytes for each storage, named by its first path.
_RECORD = "@record"

UNSUPPORTED_LOADER = (
    "--load-format resident cannot share this model, because the engine does not read it with its"
    " default loader. This happens when ModelOpt quantises at load time. Load a checkpoint that is"
    " quantised already, or start the engine without --load-format resident."
)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How an engine loads one rank's part of a model.

    Attributes:
        load: Constructs, loads and post-processes the model, and may be called again. It must pass
            the new model and the checkpoint's tensors to its argument, and load what that returns.
        settings: Whatever may choose other kernels. A later engine with other settings reads the
            checkpoint, and still shares the weights if they turn out to be equal.
        foreign: Prefixes of the full names of the engine's configuration and communication classes.
    """

    load: Callable[[Intercept], torch.nn.Module]
    device: torch.device
    settings: Mapping[str, str]
    foreign: tuple[str, ...] = ()


class Record(TypedDict):
    """What a later engine needs to confirm a load with dummy weights, and to complete it.

    Attributes:
        obstacle: Why no such load can be confirmed, if that is so.
        values: What the load changed, and the kernels that the constructor chose.
        layouts: The storage, offset and strides of each tensor that the load made or filled.
        shared: The storages that engines map. They copy the others.
    """

    obstacle: str
    settings: dict[str, str]
    values: dict[str, str]
    layouts: dict[str, tuple[str, int, tuple[int, ...]]]
    shared: list[str]


def read_record(dataset: resident.Dataset) -> Record:
    record: Record = json.loads(torch.from_dlpack(dataset[_RECORD]).cpu().numpy().tobytes())
    return record


def first_difference(own: Mapping[str, str], first: Mapping[str, str]) -> str:
    """Returns an empty string if there is none."""
    for path in [*own, *first]:
        if own.get(path) != first.get(path):
            here, there = (side.get(path, "unset")[:200] for side in (own, first))
            return f"{path} is {here} here, and {there} in the engine that loaded them"
    return ""


class _Loaded:
    """Runs a recipe, and compares the model after its construction with the finished one."""

    def __init__(self, recipe: Recipe, context: contextlib.AbstractContextManager[Any]) -> None:
        self._recipe = recipe
        with context, ZeroNewMemory():
            self.model = recipe.load(self._intercept)
        if not hasattr(self, "_before"):
            raise RuntimeError(UNSUPPORTED_LOADER)
        with torch._C.DisableTorchFunction():
            self._after = Snapshot(self.model, recipe.foreign, self._before)
            self._tensors = dict(self._changed_tensors())
            self._names: dict[int, str] = {}
            for path, tensor in self._tensors.items():
                self._names.setdefault(storage_id(tensor), path)
            self._values = self._changed_values()
        del self._originals

    def _intercept(self, model: torch.nn.Module, checkpoint: Checkpoint) -> Checkpoint:
        self.constructed_at = time.monotonic()
        with torch._C.DisableTorchFunction():
            self._before = Snapshot(model, self._recipe.foreign)
            tensors = self._before.tensors.values()
            parameters = _storages_of_parameters(tensors)
            others = {storage_id(each): each for each in tensors}
            self._originals = {
                identity: (bytes_of(tensor), bytes_of(tensor).clone())
                for identity, tensor in others.items()
                if identity not in parameters
            }
            self._before.tensors.clear()  # Post-processing must be able to free them.
        return checkpoint

    def _changed_tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        untouched = {identity for identity, pair in self._originals.items() if are_equal(*pair)}
        untouched -= _storages_of_parameters(self._after.tensors.values())
        for path, tensor in self._after.tensors.items():
            if storage_id(tensor) not in untouched:
                yield path, tensor

    def _changed_values(self) -> dict[str, str]:
        before, after = self._before.values, self._after.values
        values = {path: "removed" for path in before if path not in after}
        for path, value in after.items():
            # Numbers are left out, since they include limits such as the batch size.
            is_kernel_choice = "quant_method" in path and path not in self._after.numbers
            if before.get(path) != value or (is_kernel_choice and path not in self._after.tensors):
                values[path] = value
        for path, tensor in self._tensors.items():
            values[path] = f"{after[path]} on {tensor.device.type}"
            if not is_large(tensor):  # It is filled in place, so it must lie in the same way.
                values[path] += f" {self._layout_of(tensor)} {tensor.untyped_storage().nbytes()}"
        return values

    def _layout_of(self, tensor: torch.Tensor) -> tuple[str, int, tuple[int, ...]]:
        return self._names[storage_id(tensor)], tensor.storage_offset(), tensor.stride()


class LoadedWithDummies(_Loaded):
    """A model whose large weights are missing."""

    def __init__(self, recipe: Recipe) -> None:
        self._dummies = DummyWeights(recipe.device)
        super().__init__(recipe, self._dummies)
        del self._dummies

    def _intercept(self, model: torch.nn.Module, checkpoint: Checkpoint) -> Checkpoint:
        super()._intercept(model, checkpoint)
        self._dummies.free_after_post_processing(model)
        return self._dummies.instead_of(checkpoint)

    def difference_from(self, record: Record) -> str:
        """Returns an empty string if the recorded storages make this model the recorded one."""
        if difference := first_difference(self._values, record["values"]):
            return difference
        layouts: dict[int, object] = {}
        for path, tensor in self._tensors.items():
            if layouts.setdefault(id(tensor), record["layouts"][path]) != record["layouts"][path]:
                return f"{path} is tied to another tensor here, and was not in the first engine"
        return ""

    def complete(self, dataset: resident.Dataset, record: Record) -> None:
        with torch._C.DisableTorchFunction():
            storages = {
                name: torch.from_dlpack(dataset[name]).untyped_storage()
                for name in record["shared"]
            }
            for path, tensor in self._tensors.items():
                name, offset, strides = record["layouts"][path]
                if name not in storages:
                    stored = torch.from_dlpack(dataset[name])
                    own = stored.clone() if is_large(tensor) else bytes_of(tensor).copy_(stored)
                    storages[name] = own.untyped_storage()
                if is_large(tensor):
                    point_at(tensor, storages[name], offset, strides)


class LoadedFromCheckpoint(_Loaded):
    """A complete model, whose weights are still private.

    Attributes:
        obstacle: Why no load with dummy weights can be confirmed, if that is so.
        shared_bytes: The size of the storages that can be shared.
        immovable_bytes: The size of the large storages that must stay private.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe, contextlib.nullcontext())
        self.obstacle = ""
        with torch._C.DisableTorchFunction():
            large = {name for name in self._names.values() if is_large(self._tensors[name])}
            immovable = self._immovable_among(large)
            buffers = {storage_id(buffer) for buffer in self.model.buffers() if has_memory(buffer)}
            # Engines write to buffers when they wake, and to workspaces, which begin uniform.
            self._shared = [
                name
                for identity, name in self._names.items()
                if name in large - immovable
                and identity not in buffers
                and not is_uniform(self._bytes_of(name))
            ]
            self._layouts = {path: self._layout_of(each) for path, each in self._tensors.items()}
            self.shared_bytes = sum(len(self._bytes_of(name)) for name in self._shared)
            self.immovable_bytes = sum(len(self._bytes_of(name)) for name in immovable & large)

    def _intercept(self, model: torch.nn.Module, checkpoint: Checkpoint) -> Checkpoint:
        super()._intercept(model, checkpoint)
        with torch._C.DisableTorchFunction():
            self._old_storages = weakref.WeakSet(each.untyped_storage() for each in _live_tensors())
        return checkpoint

    def arrays(self) -> dict[str, torch.Tensor]:
        """Returns the contents of the dataset."""
        settings = dict(self._recipe.settings)
        record = Record(
            obstacle=self.obstacle,
            settings=settings,
            values=self._values,
            layouts=self._layouts,
            shared=self._shared,
        )
        text = torch.frombuffer(bytearray(json.dumps(record).encode()), dtype=torch.uint8)
        names = self._shared if self.obstacle else self._names.values()
        return {name: self._bytes_of(name) for name in names} | {_RECORD: text}

    def is_stored_in(self, dataset: resident.Dataset) -> bool:
        return all(
            name in dataset and are_equal(torch.from_dlpack(dataset[name]), self._bytes_of(name))
            for name in self._shared
        )

    def move_weights(self, destination: Callable[[str, torch.Tensor], torch.Tensor]) -> None:
        """Moves each shared storage to the equal bytes that `destination` gives for its own."""
        users: dict[str, list[torch.Tensor]] = {name: [] for name in self._shared}
        for path, tensor in self._tensors.items():
            users.get(self._layouts[path][0], []).append(tensor)
        with torch._C.DisableTorchFunction():
            for name, tensors in users.items():
                storage = destination(name, self._bytes_of(name)).untyped_storage()
                for tensor in tensors:
                    move_to(tensor, storage)

    def _bytes_of(self, name: str) -> torch.Tensor:
        with torch._C.DisableTorchFunction():
            return bytes_of(self._tensors[name])

    def _immovable_among(self, large: set[str]) -> set[str]:
        """Returns the storages that must stay where they are, and notes the first obstacle."""
        immovable: set[str] = set()
        for obstacle, names in self._obstacles(large):
            self.obstacle = self.obstacle or obstacle
            immovable.update(names)
        return immovable

    def _obstacles(self, large: set[str]) -> Iterator[tuple[str, Iterable[str]]]:
        """Yields what keeps a load with dummies from being confirmed, and the storages it uses."""
        if getattr(self.model, "secondary_weights", None):
            yield "the model reads a second checkpoint", ()
        for name in large:
            if self._tensors[name].device != self._recipe.device:
                yield f"{name} is not on the GPU", [name]
        for path in self._after.opaque:
            if self._before.values.get(path) != self._after.values[path]:
                owners = (f"{each}." for each in self._after.modules if path.startswith(f"{each}."))
                owner = max(owners, key=len, default="")
                inside = (each for key, each in self._tensors.items() if key.startswith(owner))
                names = [self._names[storage_id(each)] for each in inside]
                yield f"{path} is a {self._after.values[path]}, whose state cannot be read", names
        yield from self._stored_addresses()
        yield from self._hidden_tensors()

    def _stored_addresses(self) -> Iterator[tuple[str, Iterable[str]]]:
        storages = ((self._tensors[name].untyped_storage(), name) for name in self._names.values())
        ranges = sorted((each.data_ptr(), each.nbytes(), name) for each, name in storages)
        starts = [start for start, _, _ in ranges]
        numbers = {path: [number] for path, number in self._after.numbers.items()}
        for path, tensor in self._after.tensors.items():
            if tensor.dtype in (torch.int64, torch.uint64) and not is_large(tensor):
                numbers[path] = tensor.flatten().tolist()
        for path, candidates in numbers.items():
            for address in candidates:
                if isinstance(address, int) and (following := bisect.bisect(starts, address)):
                    start, size, name = ranges[following - 1]
                    if address < start + size:
                        yield f"{path} holds the address of {name}", [name]

    def _hidden_tensors(self) -> Iterator[tuple[str, Iterable[str]]]:
        found = {id(tensor) for tensor in self._after.tensors.values()}
        storages = {storage_id(tensor) for tensor in self._after.tensors.values()}
        gc.collect()
        for tensor in _live_tensors():
            name = self._names.get(storage_id(tensor))
            if name and id(tensor) not in found and is_large(tensor):
                yield f"a view of {name} is kept outside the model", [name]
            is_known = (
                storage_id(tensor) in storages or tensor.untyped_storage() in self._old_storages
            )
            if not is_known and bytes_of(tensor).any():
                kind = f"{tensor.dtype} {list(tensor.shape)}"
                yield f"loading leaves a tensor ({kind}) outside the model", ()


def _storages_of_parameters(tensors: Iterable[torch.Tensor]) -> set[int]:
    return {storage_id(each) for each in tensors if isinstance(each, torch.nn.Parameter)}


def _live_tensors() -> list[torch.Tensor]:
    tensors = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
    return [each for each in tensors if has_memory(each) and torch._C._has_storage(each)]
