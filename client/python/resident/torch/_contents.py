"""Finds the modules and tensors in whatever a builder returned."""

from __future__ import annotations

import collections
import functools
import logging
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch

from resident._arrays import is_a, unshareable_kind
from resident._dataset import Dataset
from resident._tensor import Tensor
from resident.torch._memory import PLAIN_CLASSES, is_wrapper

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_REGISTERED = ("_parameters", "_buffers")

# These types lead to the rest of the program, or to state that must stay private to the process.
_NOT_SEARCHED = (
    *(type, types.ModuleType, types.FunctionType, logging.Logger),
    *(Dataset, Tensor, torch.optim.Optimizer),
)


@dataclass
class FoundTensor:
    """A dense tensor that has its own storage.

    Attributes:
        paths: The tensor's paths, as in a state dict. A tied tensor has several.
        is_weight: The tensor is a parameter or part of one, such as a quantised weight's scales.
        moves: The tensor moves to the device on which the model is shared.
        is_registered: The tensor is a parameter or a buffer.
        is_state: One of torch's own layers writes to the tensor in each forward pass.
    """

    tensor: torch.Tensor
    paths: list[str] = field(default_factory=list)
    is_weight: bool = False
    moves: bool = False
    is_registered: bool = False
    is_state: bool = False


class _Position(NamedTuple):
    path: str
    # False inside an object that has its own device, such as a transformers pipeline.
    movable: bool
    in_weight: bool = False


class Contents:
    """Everything that is reachable from an object through attributes, lists, tuples and dicts.

    Attributes:
        modules: The modules, by path.
        unshareable: A description of each part that cannot be shared, by path.
        self_moving: The movable modules with a tensor that only their own `to` can move.
        is_sharded: Each rank of a job has a different part of some tensor.
    """

    def __init__(self, root: object, is_skeleton: bool = False) -> None:
        self.modules: dict[str, torch.nn.Module] = {}
        self.unshareable: dict[str, str] = {}
        self.self_moving: list[torch.nn.Module] = []
        self.is_sharded = False
        self._is_skeleton = is_skeleton
        self._found: dict[int, FoundTensor] = {}
        self._seen: dict[int, object] = {}
        # With a queue, a tensor's first path is a registered one whenever it has one.
        self._pending = collections.deque([(root, _Position("", movable=True))])
        while self._pending:
            self._visit(*self._pending.popleft())
        self.tensors = list(self._found.values())

    def by_path(self) -> dict[str, FoundTensor]:
        return {path: found for found in self.tensors for path in found.paths}

    def private_paths(self, patterns: Sequence[str]) -> set[str]:
        """Returns the paths of the tensors of which each process needs its own copy."""
        tensors = self.by_path()
        paths = {path for path, found in tensors.items() if found.is_state}
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            named = {path for path in [*tensors, *self.unshareable] if _matches(path, pattern)}
            if not named:
                raise ValueError(
                    f'no tensor matches {pattern!r} in private=. For a layer, end it in ".*".'
                )
            paths |= named
        return paths

    def _visit(self, value: Any, place: _Position) -> None:
        if isinstance(value, torch.Tensor):
            self._add_tensor(value, place)
        elif id(value) in self._seen or isinstance(value, _NOT_SEARCHED):
            pass
        elif isinstance(value, torch.nn.Module):
            self._add_module(value, place)
        elif isinstance(value, torch.ScriptObject):
            self.unshareable[place.path] = "an object of packed weights"
        else:
            self._seen[id(value)] = value
            is_container = isinstance(value, dict | list | tuple)
            movable = place.movable and (is_container or hasattr(type(value), "to"))
            self._add_members(_members_of(value), place._replace(movable=movable))

    def _add_members(self, members: Iterable[tuple[str, object]], owner: _Position) -> None:
        for suffix, member in members:
            path = (owner.path + suffix).removeprefix(".")
            self._pending.append((member, owner._replace(path=path)))

    def _add_module(self, module: torch.nn.Module, place: _Position) -> None:
        self._seen[id(module)] = module
        attributes = vars(module)
        # accelerate's hooks have placed each part, and the parts must stay there.
        place = place._replace(movable=place.movable and "_hf_hook" not in attributes)
        prefix = place.path and f"{place.path}."
        if isinstance(module, torch.jit.ScriptModule):
            self.unshareable[place.path or "the module"] = "TorchScript"
            self.self_moving += [module] * place.movable
            return
        self.modules[place.path] = module
        for kind in _REGISTERED:
            for name, tensor in attributes[kind].items():
                if tensor is not None:
                    own = _Position(prefix + name, place.movable, in_weight=kind == "_parameters")
                    self._add_registered(module, name, tensor, own)
        others = (item for item in _members_of(module) if item[0][1:] not in _MODULE_TABLES)
        self._add_members(others, place)
        for name, child in attributes["_modules"].items():
            if child is not None and id(child) not in self._seen:
                self._add_module(child, place._replace(path=prefix + name))

    def _add_registered(
        self, owner: torch.nn.Module, name: str, tensor: torch.Tensor, place: _Position
    ) -> None:
        found = self._add_tensor(tensor, place)
        if found:
            found.is_registered = True
            found.moves |= place.movable
            found.is_state |= _is_written_by_forward(owner, name)
        has_data = not tensor.is_meta and not torch.nn.parameter.is_lazy(tensor)
        if place.movable and has_data and not (found and type(tensor) in PLAIN_CLASSES):
            self.self_moving.append(owner)

    def _add_tensor(self, tensor: torch.Tensor, place: _Position) -> FoundTensor | None:
        is_new = id(tensor) not in self._seen
        self._seen[id(tensor)] = tensor
        place = place._replace(in_weight=place.in_weight or isinstance(tensor, torch.nn.Parameter))
        if is_a(tensor, "torch.distributed.tensor", "DTensor"):
            self.unshareable[place.path], self.is_sharded = "a DTensor", True
            return None
        if not is_wrapper(tensor) and (kind := self._unshareable_kind(tensor)):
            self.unshareable[place.path] = kind
            return None
        if is_new:
            self._add_members(_members_of(tensor), place._replace(movable=False))
        if is_wrapper(tensor):
            return None
        found = self._found.setdefault(id(tensor), FoundTensor(tensor))
        found.paths.append(place.path)
        found.is_weight |= place.in_weight
        found.moves |= place.movable and tensor.is_cuda
        return found

    def _unshareable_kind(self, tensor: torch.Tensor) -> str | None:
        if self._is_skeleton and tensor.is_meta:
            return None
        if kind := unshareable_kind(tensor):
            return kind
        return "a conjugated or negated view" if tensor.is_conj() or tensor.is_neg() else None


_MODULE_TABLES = (*_REGISTERED, "_modules")


def _matches(path: str, pattern: str) -> bool:
    """Matches a glob pattern. Brackets may also be literal, because paths contain them."""
    return fnmatchcase(path, pattern) or fnmatchcase(path, pattern.replace("[", "[[]"))


def _is_written_by_forward(owner: torch.nn.Module, name: str) -> bool:
    if isinstance(owner, torch.nn.Embedding | torch.nn.EmbeddingBag):
        return owner.max_norm is not None
    return bool(vars(owner).get("track_running_stats")) and name.startswith("running_")


def _members_of(value: Any) -> Iterator[tuple[str, object]]:
    """Yields each member that may lead to a tensor, with the suffix that it adds to a path."""
    if isinstance(value, dict | list | tuple | collections.deque):
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
        yield from ((f"[{key!r}]", item) for key, item in items if _may_hold_tensors(item))
    yield from ((f".{name}", item) for name, item in _attributes(value) if _may_hold_tensors(item))


def _may_hold_tensors(value: object) -> bool:
    kind = type(value)
    return kind not in _SCALARS and (
        kind not in (dict, collections.OrderedDict, set) or bool(value)
    )


def _attributes(value: Any) -> list[tuple[str, object]]:
    """Lists an object's attributes without running its code, such as a property or __getattr__."""
    if isinstance(value, functools.partial):
        return [("func", value.func), ("args", value.args), ("keywords", value.keywords)]
    if isinstance(value, types.MethodType):
        return [("__self__", value.__self__)]
    kind: Any = type(value)
    found = list(object.__getattribute__(value, "__dict__").items()) if kind.__dictoffset__ else []
    for name, slot in _slots_of(kind):
        try:
            found.append((name, slot.__get__(value)))
        except AttributeError:  # The slot has no value.
            continue
    return found


@functools.lru_cache(maxsize=1024)
def _slots_of(kind: type) -> list[tuple[str, types.MemberDescriptorType]]:
    return [
        (name, slot)
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType)
    ]
