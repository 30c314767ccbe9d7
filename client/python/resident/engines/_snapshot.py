"""Lists what a model holds, wherever it is: in modules, kernel objects, containers or closures."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import types
import weakref
from collections.abc import Iterator
from typing import Any

import torch

_SCALARS = (type(None), bool, int, float, complex, str, bytes, enum.Enum, range, slice, torch.dtype)
_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")

# An object of a class from these packages holds no weights, and may lead to the whole program.
_FOREIGN = (
    *("_thread.", "concurrent.", "inspect.", "logging.", "re.", "threading.", "typing."),
    *("weakref.", "torch.", "triton.", "transformers.configuration_utils."),
)


class Snapshot:
    """A model's values and tensors, by paths such as "layers.0.mlp.quant_method.workspace".

    Args:
        foreign: Prefixes of further classes' full names, whose objects are not searched.
        earlier: A snapshot of the same model. Its objects keep the paths that they have there.

    Attributes:
        values: A description of what is at each path. It leaves out a tensor's bytes.
        tensors: The dense tensors that have memory. A tensor may have several paths.
        modules: The paths of the modules.
        opaque: The paths of objects whose state cannot be read.
        numbers: The integers and floats.
    """

    def __init__(
        self, root: torch.nn.Module, foreign: tuple[str, ...], earlier: Snapshot | None = None
    ) -> None:
        self.values: dict[str, str] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.modules: list[str] = []
        self.opaque: list[str] = []
        self.numbers: dict[str, float] = {}
        self._foreign = _FOREIGN + foreign
        self._paths: dict[int, tuple[weakref.ref[Any], str]] = earlier._paths if earlier else {}
        self._seen: dict[int, object] = {}
        self._pending: collections.deque[tuple[str, object]] = collections.deque()
        for path, module in root.named_modules():
            self._path_of(module, path)
        self._pending.append(("", root))
        while self._pending:
            self._visit(*self._pending.popleft())
        self._seen.clear()

    def _visit(self, path: str, value: Any) -> None:
        kind: Any = type(value)
        if issubclass(kind, _SCALARS):
            self.values[path] = repr(value)
            if kind in (int, float):
                self.numbers[path] = value
        elif issubclass(kind, torch.Tensor):
            self._visit_tensor(path, value)
        elif issubclass(kind, type):
            self.values[path] = _name_of(value)
        elif issubclass(kind, torch.ScriptObject):
            self._add_opaque(path, value)
        elif _is_foreign(kind, self._foreign):
            self.values[path] = _name_of(kind)
        elif (own_path := self._path_of(value, path)) == path:
            self._visit_object(path, value)
        else:
            self.values[path] = f"the object at {own_path or 'the root'}"
            self._visit_object(own_path, value)

    def _visit_tensor(self, path: str, tensor: torch.Tensor) -> None:
        self.values[path] = f"{_name_of(type(tensor))} {tensor.dtype} {list(tensor.shape)}"
        if has_memory(tensor):
            self.tensors[path] = tensor
        elif not tensor.is_meta and not _is_wrapper(tensor):
            self._add_opaque(path, tensor)
        if self._is_new(tensor):
            self._add_members(path, _attributes_of(tensor))
            if tensor._is_view():  # A view keeps its base, and so the base's memory, alive.
                self._pending.append((f"{path}._base", tensor._base))

    def _visit_object(self, path: str, value: Any) -> None:
        # Whether two equal tuples are one object is an accident, so each is listed in full.
        if not self._is_new(value) and not isinstance(value, tuple):
            return
        self.values[path] = _name_of(value if type(value) is types.FunctionType else type(value))
        if isinstance(value, torch.nn.Module):
            self.modules.append(path)
        if isinstance(value, _CONTAINERS):
            self._add_members(path, _items_of(value))
        elif not _is_readable(type(value)):
            self._add_opaque(path, value)
        self._add_members(path, _attributes_of(value))

    def _add_opaque(self, path: str, value: object) -> None:
        self.values[path] = _name_of(type(value))
        self.opaque.append(path)

    def _add_members(self, path: str, members: Iterator[tuple[str, object]]) -> None:
        for suffix, member in members:
            if not (isinstance(member, _CONTAINERS) and len(member) == 0):
                self._pending.append(((path + suffix).removeprefix("."), member))

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new

    def _path_of(self, value: object, path: str) -> str:
        """Returns the first path at which the object was ever found."""
        reference, first = self._paths.get(id(value), (None, path))
        if reference and reference() is value:
            return first
        with contextlib.suppress(TypeError):  # A list or a dict cannot be weakly referenced.
            self._paths[id(value)] = weakref.ref(value), path
        return path


def has_memory(tensor: torch.Tensor) -> bool:
    """Whether the tensor is a strided view of a storage."""
    is_special = tensor.is_meta or tensor.is_quantized or tensor.is_nested or _is_wrapper(tensor)
    return tensor.layout == torch.strided and not is_special


def _is_wrapper(tensor: torch.Tensor) -> bool:
    """Such a subclass, as in torchao, keeps its data in the tensors that are its attributes."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _name_of(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"


@functools.cache
def _is_foreign(kind: type, prefixes: tuple[str, ...]) -> bool:
    if issubclass(kind, (torch.nn.Module, *_CONTAINERS)):
        return False
    if kind is object or issubclass(kind, types.ModuleType | types.BuiltinFunctionType):
        return True
    bases = (base for base in kind.__mro__ if base is kind or base.__module__ != "typing")
    return any(_name_of(base).startswith(prefixes) for base in bases)


def _is_readable(kind: Any) -> bool:
    return bool(kind.__dictoffset__ or _slots_of(kind)) or kind is types.MethodType


def _items_of(container: Any) -> Iterator[tuple[str, object]]:
    if isinstance(container, dict):
        for index, (key, item) in enumerate(container.items()):
            yield f"[{key!r}]" if isinstance(key, (*_SCALARS, tuple)) else f"[{index}]", item
    else:
        ordered = (
            sorted(container, key=repr) if isinstance(container, set | frozenset) else container
        )
        yield from ((f"[{index}]", item) for index, item in enumerate(ordered))


def _attributes_of(value: Any) -> Iterator[tuple[str, object]]:
    """Lists an object's attributes without running its code, such as a property or __getattr__."""
    kind: Any = type(value)
    if kind is types.MethodType:
        yield from ((".__self__", value.__self__), (".__func__", value.__func__))
    elif kind is types.FunctionType:
        yield from _variables_of(value)
    elif kind.__dictoffset__:
        for name, attribute in object.__getattribute__(value, "__dict__").items():
            if name in _MODULE_TABLES and isinstance(value, torch.nn.Module):
                yield from ((f".{key}", member) for key, member in attribute.items())
            else:
                yield f".{name}", attribute
    if issubclass(kind, functools.partial):
        yield from ((f".{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
    for name, slot in _slots_of(kind):
        with contextlib.suppress(AttributeError):  # The slot has no value.
            yield f".{name}", slot.__get__(value)


def _variables_of(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    if function.__code__.co_filename.startswith(torch.__path__[0] + "/"):
        return  # A compiled function leads to the compiler.
    yield ".__defaults__", function.__defaults__ or ()
    yield ".__kwdefaults__", function.__kwdefaults__ or ()
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value.
            yield f".{name}", cell.cell_contents


@functools.cache
def _slots_of(kind: type) -> list[tuple[str, Any]]:
    owners = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    members = (item for attributes in owners for item in attributes.items())
    return [item for item in members if isinstance(item[1], types.MemberDescriptorType)]
