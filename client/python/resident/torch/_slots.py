"""The places in a module that hold tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch

_REGISTERED = ("_parameters", "_buffers")


class Slot(NamedTuple):
    """An entry in one of a module's dicts or lists.

    Attributes:
        registered: It is a parameter or a buffer, and so `module.to()` would move it.
    """

    owner: torch.nn.Module
    container: Any
    key: object
    registered: bool

    @property
    def tensor(self) -> torch.Tensor:
        return self.container[self.key]


def slots_of(module: torch.nn.Module) -> dict[str, Slot]:
    """By path, as in a state dict. Plain attributes count too, and lists and dicts of them."""
    return {
        f"{prefix}.{name}" if prefix else name: slot
        for prefix, owner in module.named_modules()
        for name, slot in _own_slots(owner)
    }


def architecture_of(module: torch.nn.Module) -> dict[str, str]:
    return {path: type(part).__name__ for path, part in module.named_modules()}


def private_paths(slots: dict[str, Slot], patterns: Sequence[str]) -> set[str]:
    """Those of which each process needs a copy of its own."""
    paths = {path for path, slot in slots.items() if _is_written_by_forward(slot)}
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        named = {path for path in slots if fnmatchcase(path, pattern)}
        if not named:
            raise ValueError(
                f'no tensor matches {pattern!r} in private=. For a layer, end it in ".*".'
            )
        paths |= named
    return paths


def _is_written_by_forward(slot: Slot) -> bool:
    """By one of torch's own layers."""
    owner = slot.owner
    if isinstance(owner, torch.nn.Embedding | torch.nn.EmbeddingBag):
        return owner.max_norm is not None
    return bool(vars(owner).get("track_running_stats")) and str(slot.key).startswith("running_")


def _own_slots(owner: torch.nn.Module) -> Iterator[tuple[str, Slot]]:
    attributes = vars(owner)
    for kind in _REGISTERED:
        for name, value in attributes[kind].items():
            if value is not None:
                yield name, Slot(owner, attributes[kind], name, registered=True)
    for name, value in attributes.items():
        if isinstance(value, torch.Tensor):
            yield name, Slot(owner, attributes, name, registered=False)
        elif value.__class__ in (list, dict) and name not in _REGISTERED:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(item, torch.Tensor):
                    yield f"{name}[{key!r}]", Slot(owner, value, key, registered=False)
