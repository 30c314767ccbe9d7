"""Computes keys that are equal in every process and change whenever a builder's result may."""

from __future__ import annotations

import copyreg
import ctypes
import functools
import hashlib
import math
import sys
import types
from collections import ChainMap
from collections.abc import Iterator
from typing import Any, NamedTuple

from resident import _data_files
from resident._arrays import as_array, is_a, is_array
from resident._dataset import Dataset
from resident._dtypes import DTYPES
from resident._origins import Origins
from resident._references import closure_of, references_of
from resident._tensor import Tensor

# Objects of these types only synchronize or report, so they are not inputs.
_NON_INPUT_TYPES = (
    *("_thread.lock", "_thread.RLock", "threading.", "queue.", "asyncio.locks.", "logging."),
    *("multiprocessing.queues.", "multiprocessing.synchronize.", "tqdm.", "rich.console."),
    *("concurrent.futures.process.", "concurrent.futures.thread."),
)

# Code that names one of these may use any of a module's attributes.
_REFLECTION = {"__dict__", "getattr", "vars"}

_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


def fingerprint(value: object, lenient: bool = False, origins: Origins | None = None) -> str:
    """Hashes `value`. With `lenient`, omits arrays' contents and values without a fingerprint."""
    walk = _Walk(ChainMap(), _Uses({}, set(), origins or Origins()), lenient)
    try:
        walk.add(value, "a value")
        walk.add_modules()
    except RecursionError:
        if not lenient:
            raise TypeError(
                "the builder's values nest too deeply to fingerprint. Give a key."
            ) from None
    return walk.digest.hexdigest()[:32]


class _Uses(NamedTuple):
    """The user's modules found so far, and the attribute names that any code may read from them."""

    modules: dict[str, types.ModuleType]
    attributes: set[str]
    origins: Origins


class _Walk:
    """Hashes a value and everything that it refers to. `what` names the variable in errors."""

    def __init__(self, seen: ChainMap[int, tuple[int, object]], uses: _Uses, lenient: bool) -> None:
        self.digest = hashlib.sha256()
        self._seen = seen
        self._uses = uses
        self._origins = uses.origins
        self._lenient = lenient

    def add(self, value: Any, what: str) -> None:
        kind = type(value)
        if value is None or value is ... or kind in (bool, float, complex):
            return self._put(value)
        if kind is int:
            return self._put("int", hex(value))
        if kind is str:
            return self._put(value.replace("__mp_main__", "__main__"), _data_files.state_of(value))
        if kind in (bytes, bytearray):
            return self._put(hashlib.sha256(value).digest())
        # The compiler decides whether equal tuples are one object, so identity is ignored.
        if kind is tuple:
            return self._add_all(value, what)

        if id(value) in self._seen:
            return self._put("again", self._seen[id(value)][0])
        self._seen[id(value)] = sum(map(len, self._seen.maps)), value
        return self._add_new(value, what)

    def add_modules(self) -> None:
        """Hashes the attributes used from the user's modules, which may lead to more modules.

        This runs last, because a module may be passed to code that is found later.
        """
        modules, attributes, _ = self._uses
        done: set[tuple[str, str]] = set()
        while True:
            reflects = not _REFLECTION.isdisjoint(attributes)
            used = {
                (module, name)
                for module in modules
                for name in vars(modules[module])
                if not name.startswith("__") and (reflects or name in attributes)
            }
            if used <= done:
                return
            for module, name in sorted(used - done):
                self._put(module, name)
                self._put(
                    self._separate_digest(
                        vars(modules[module])[name], f"{module}.{name}", name not in attributes
                    )
                )
            done |= used

    def _add_new(self, value: Any, what: str) -> None:
        kind = type(value)
        if kind is list or kind in _DICT_VIEWS:
            self._put(kind.__name__)
            self._add_all(list(value), what)
        elif kind in (dict, types.MappingProxyType):
            self._put("dict")
            self._add_all(list(value.items()), what)
        elif kind in (set, frozenset):  # A set's order differs from process to process.
            self._put("set", sorted(self._separate_digest(member, what) for member in value))
        elif kind is types.FunctionType:
            self._add_function(value)
        # The file name and line numbers are omitted, so code can move.
        elif kind is types.CodeType:
            self._put(value.co_code, value.co_names, value.co_varnames, value.co_freevars)
            self._put(value.co_argcount, getattr(value, "co_exceptiontable", None))
            self._add_all(value.co_consts, what)
        elif isinstance(value, types.ModuleType):
            self._add_module(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif _is_global_random(value):  # For example, `random.shuffle`.
            self._put(value.__name__)
        elif kind is types.MethodType:
            self._add_all((value.__func__, value.__self__), what)
        elif isinstance(value, staticmethod | classmethod):
            self.add(value.__func__, what)
        elif isinstance(value, property):
            self._add_all((value.fget, value.fset), what)
        elif isinstance(value, Dataset | Tensor):  # A version never changes.
            lease = value._identity if isinstance(value, Dataset) else value._lease.identity
            self._put(lease.name, lease.version, value.name)
        elif is_array(value) and self._add_array(value):
            pass
        elif (
            f"{kind.__module__}.{kind.__name__}".startswith(_NON_INPUT_TYPES)
            or value is sys.stdout
            or value is sys.stderr
        ):
            self._put(kind.__name__)
        else:
            self._add_object(value, what)

    def _add_function(self, function: types.FunctionType) -> None:
        code, module = function.__code__, function.__globals__.get("__name__")
        if not self._origins.is_users(module):
            # It may be a decorator's wrapper, with the user's function in its closure.
            self._put(
                self._origins.installation_of(str(module)), function.__qualname__, code.co_code
            )
            for _, value in closure_of(function):
                self._put(
                    self._separate_digest(
                        value, "", lenient=not isinstance(value, types.FunctionType)
                    )
                )
            return
        references = references_of(code)
        self._uses.attributes.update(references.attributes)
        self._add_all(list(vars(function).items()), f"an attribute of {function.__name__}")
        self._add_all((code, function.__defaults__, function.__kwdefaults__), "a default argument")
        known = function.__globals__
        variables = [(name, known[name]) for name in references.variables if name in known]
        for name, value in closure_of(function) + variables:
            self._put(name)
            self.add(value, f"the variable {name!r}")
        for state in self._origins.inputs_of(references, known.get("__package__") or ""):
            self._put(state)

    def _add_module(self, module: types.ModuleType) -> None:
        if self._origins.is_users(module.__name__):
            name = module.__name__.replace("__mp_main__", "__main__")
            self._uses.modules[name] = module
            self._put(name)
        else:
            self._put(self._origins.installation_of(module.__name__))

    def _add_class(self, kind: type) -> None:
        self._put(kind.__qualname__)
        if not self._origins.is_users(kind.__module__):
            return self._put(self._origins.installation_of(kind.__module__))
        self._add_all(kind.__bases__, kind.__name__)
        lenient = self._lenient
        for name, value in list(vars(kind).items()):
            is_code = isinstance(value, types.FunctionType | staticmethod | classmethod | property)
            # Python keeps its own caches in dunder attributes.
            if is_code or not name.startswith("__"):
                self._put(name)
                self._lenient = lenient or (not is_code and not is_array(value))
                self.add(value, f"{kind.__name__}.{name}")
        self._lenient = lenient
        return None

    def _add_array(self, value: Any) -> bool:
        """Hashes an array. Returns False if it is not a plain array of numbers."""
        try:
            array = as_array("", value)
        except TypeError:
            return False
        self._put(type(value).__module__.partition(".")[0], array.dtype, array.shape)
        shared = (
            sys.modules.get("resident.torch._memory") if is_a(value, "torch", "Tensor") else None
        )
        if shared and (memory := shared.memory_of(value)):
            self.add(memory.block, "")
            self._put(value.storage_offset(), value.stride())
        elif not self._lenient or math.prod(array.shape) == 1:
            address, owner = array.locate(False)
            size = math.prod(array.shape) * DTYPES[array.dtype].bits // 8
            self.digest.update((ctypes.c_char * size).from_address(address))
            del owner
        return True

    def _add_object(self, value: Any, what: str) -> None:
        """Hashes an object by the parts into which pickle would split it."""
        self.add(type(value), what)
        if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):
            self.add(wrapped, what)
            for part in () if self._lenient else self._origins.cache_of(value):
                try:
                    self._put(self._separate_digest(part, what))
                # A cached value without a fingerprint, such as a connection, is no error.
                except TypeError:
                    self._put(self._separate_digest(part, what, lenient=True))
            if not isinstance(value, functools.partial) and not self._origins.is_users(
                type(value).__module__
            ):
                return None  # The rest of an lru_cache or jax.jit wrapper is its internal state.
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception as error:
            if self._lenient:
                return None
            raise TypeError(
                f"the builder uses {what}, in which a {type(value).__name__} has no fingerprint"
                f" ({error}). Give a key that changes whenever the data would."
            ) from None
        if isinstance(parts, str):
            return self._put(
                parts, self._origins.installation_of(getattr(value, "__module__", None) or "")
            )
        if hasattr(value, "__fspath__"):
            return self.add(value.__fspath__(), what)
        return self._add_all([list(p) if isinstance(p, Iterator) else p for p in parts], what)

    def _add_all(self, values: Any, what: str) -> None:
        self._put(len(values))
        for value in values:
            self.add(value, what)

    def _separate_digest(self, value: object, what: str, lenient: bool = False) -> bytes:
        walk = _Walk(self._seen.new_child(), self._uses, self._lenient or lenient)
        walk.add(value, what)
        return walk.digest.digest()

    def _put(self, *plain: object) -> None:
        self.digest.update(ascii(plain).encode())


def _is_global_random(value: Any) -> bool:
    """Whether `value` is a method of a module's global generator, whose state is not an input."""
    if not callable(value) or not hasattr(value, "__self__"):
        return False
    modules = filter(None, map(sys.modules.get, ("random", "numpy.random")))
    return any(vars(module).get(getattr(value, "__name__", "")) is value for module in modules)
