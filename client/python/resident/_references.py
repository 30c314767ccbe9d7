"""Finds the variables, attributes and imports that a function refers to."""

import contextlib
import dis
import functools
import types
from collections.abc import Iterator
from typing import NamedTuple


class References(NamedTuple):
    variables: tuple[str, ...]
    attributes: tuple[str, ...]
    imports: tuple[str, ...]  # As written in the source, so a relative import begins with a dot.


@functools.lru_cache(maxsize=4096)
def references_of(code: types.CodeType) -> References:
    variables, imports = set(), set()
    attributes: set[str] = set()
    for part in _with_nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        attributes.update(part.co_names)
        for index, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                variables.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                level = steps[index - 2].argval
                imports.add("." * level + step.argval)
    return References(*(tuple(sorted(names)) for names in (variables, attributes, imports)))


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)


def closure_of(function: types.FunctionType) -> list[tuple[str, object]]:
    found = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell has no value yet.
            found.append((name, cell.cell_contents))
    return found
