"""The labels that say where built data came from, and that tell the entries of one name apart."""

from __future__ import annotations

import functools
import os
import types
from collections.abc import Iterator, Mapping

from resident._fingerprint import fingerprint
from resident._inputs import Record
from resident._references import closure_of, references_of
from resident._text import printable_line

# The limits of SealRequest in residency.proto.
_MAX_LABELS = 64
_MAX_SIZE = 256

_MAX_VARIABLES = 24
_MAX_INPUTS = 16


def within_limits(labels: Mapping[str, str]) -> dict[str, str]:
    """Returns the first labels that fit. A long text keeps its end."""
    kept = list(labels.items())[:_MAX_LABELS]
    return {_shortened(name): _shortened(value) for name, value in kept}


def checked(labels: Mapping[str, str] | None) -> dict[str, str]:
    given = {} if labels is None else labels
    if not isinstance(given, Mapping) or not all(
        isinstance(text, str) for entry in given.items() for text in entry
    ):
        raise TypeError("labels must be a mapping with strings for its keys and values")
    if "" in given:
        raise ValueError("a label needs a name")
    return dict(given)


def describe(value: object, is_public: bool = False) -> str:
    """Shows a simple value, and a hash of any other. Only a public string is shown."""
    if is_public and isinstance(value, str) and not ("://" in value and set("@?") & set(value)):
        return value  # A URL with a password or a query is not public.
    if value is None or type(value) in (bool, float):
        return str(value)
    if (type(value) is int and value.bit_length() <= 64) or type(value).__name__ == "dtype":
        return str(value)
    digest = _hash(value)
    if isinstance(value, str | os.PathLike) and os.path.exists(value):
        return f"{os.fspath(value)} {digest}"
    return f"{type(value).__name__} {digest}"


def of_builder(build: object, key: object) -> dict[str, str]:
    """Describes the builder, and the parts of its key."""
    arguments: list[tuple[object, object]] = []
    while isinstance(build, functools.partial):
        arguments += [*enumerate(build.args), *build.keywords.items()]
        build = build.func
    function = getattr(build, "__func__", build)
    labels = {"builder": getattr(function, "__qualname__", type(function).__qualname__)}
    if isinstance(function, types.FunctionType):
        labels["builder"] += f" in {os.path.basename(function.__code__.co_filename)}"
    if key is not None:
        parts = key if isinstance(key, tuple | list) else [key]
        return labels | {"given key": ", ".join(describe(part, is_public=True) for part in parts)}
    values = [(f"argument {name}", value) for name, value in arguments]
    if isinstance(function, types.FunctionType):
        labels["code"] = _hash(function.__code__)
        values += _variables_of(function)
    if isinstance(build, types.MethodType):
        values.append(("self", build.__self__))
    return labels | {name: describe(value) for name, value in values[:_MAX_VARIABLES]}


def of_inputs(record: Record) -> dict[str, str]:
    """Describes the files, datasets and environment variables that a builder has read."""
    kinds = ("content", "dataset", "identity", "model", "variable")
    inputs = [each for each in record.inputs if each.kind in kinds][:_MAX_INPUTS]
    return {f"input {each.name.strip()}": _hash(each.state()) for each in inputs}


def _variables_of(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    code, known = function.__code__, function.__globals__
    names = reversed(code.co_varnames[: code.co_argcount])
    defaults = zip(names, reversed(function.__defaults__ or ()), strict=False)
    used = [(name, known[name]) for name in references_of(code).variables if name in known]
    for name, value in [*defaults, *closure_of(function), *used]:
        if not isinstance(value, types.ModuleType):
            yield f"variable {name}", value


def _hash(value: object) -> str:
    return "#" + fingerprint(value, lenient=True)[:6]


def _shortened(text: str) -> str:
    data = printable_line(text).encode()
    if len(data) <= _MAX_SIZE:
        return data.decode()
    return "..." + data[3 - _MAX_SIZE :].decode(errors="ignore")
