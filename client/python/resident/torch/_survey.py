"""Finds a built module's tensors, and decides how each is shared."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from resident._arrays import Array, locate_torch, unshareable_kind
from resident._dtypes import BY_COMMON_NAME
from resident.torch._guard import PLAIN_CLASSES, strided
from resident.torch._manifest import Block, Manifest, Member, Sharing
from resident.torch._slots import Slot, architecture_of, private_paths, slots_of

# Smaller buffers are mostly statistics and counters, which kernels write to behind Python's back.
_SMALLEST_SHARED_BUFFER = 64 << 10

_WIDEST_ELEMENT = 16


@dataclass
class _Found:
    tensor: torch.Tensor
    slots: dict[str, Slot] = field(default_factory=dict)

    @property
    def start(self) -> int:
        return int(self.tensor.storage_offset() * self.tensor.element_size())

    @property
    def end(self) -> int:
        axes = zip(self.tensor.shape, self.tensor.stride(), strict=True)
        elements = 1 + sum((length - 1) * step for length, step in axes)
        return self.start + (elements * self.tensor.element_size() if self.tensor.numel() else 0)


class _Span:
    """Tensors that overlap, and so make a block."""

    def __init__(self, found: list[_Found], private: set[str], on_gpu: bool) -> None:
        self.tensors = [each.tensor for each in found]
        start = found[0].start
        if len(found) > 1:  # Each keeps its alignment.
            start -= start % _WIDEST_ELEMENT
        size = max(each.end for each in found) - start
        self._bytes = strided(found[0].tensor, torch.uint8, start, (size,), (1,))
        slots = {path: slot for each in found for path, slot in each.slots.items()}
        stays = not any(slot.registered for slot in slots.values()) and self._bytes.is_cpu
        self.block = Block(
            name=next(iter(slots)),
            nbytes=size,
            sharing=self._choose_sharing(slots, private, stays and on_gpu),
            on_host=stays,
            members=[_describe(each, start) for each in found],
        )

    def array(self, consume: bool) -> Array:
        """With `consume`, the module loses the tensors as they are copied."""

        def locate(gpu_will_do: bool) -> tuple[int, object]:
            located = locate_torch(self._bytes, gpu_will_do)
            if consume:
                self._bytes = self._bytes.new_empty(0)
                for tensor in self.tensors:
                    tensor.data = tensor.new_empty(0)
            return located

        first, size = self.block["members"][0], self.block["nbytes"]
        dtype = BY_COMMON_NAME.get(first["dtype"])
        if dtype and self.tensors[0].nbytes == size and all(first["strides"]):
            return Array(dtype, tuple(first["shape"]), tuple(first["strides"]), locate)
        return Array("U8", (size,), (), locate)

    def move_to_host(self) -> None:
        self._bytes = self._bytes.cpu()
        for tensor, member in zip(self.tensors, self.block["members"], strict=True):
            view = member["offset"], member["shape"], member["strides"]
            tensor.data = strided(self._bytes, tensor.dtype, *view)

    def _choose_sharing(
        self, slots: dict[str, Slot], private: set[str], elsewhere: bool
    ) -> Sharing:
        if elsewhere or any(path in private for path in slots):
            return "private"
        if any(isinstance(tensor, torch.nn.Parameter) for tensor in self.tensors):
            return "read-only"
        if self._bytes.numel() < _SMALLEST_SHARED_BUFFER:
            return "private"
        return "copy-on-write" if self._bytes.max() else "zeros"  # Those are caches and scratch.


class Survey:
    def __init__(self, module: object, private: Sequence[str], on_gpu: bool) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(
                f"the builder returned a {type(module).__name__}, not a torch.nn.Module"
            )
        _check_modules(module)
        slots = slots_of(module)
        own = private_paths(slots, private)
        self._spans = [_Span(group, own, on_gpu) for group in _overlapping(_find(slots))]
        self.tensors = [tensor for span in self._spans for tensor in span.tensors]
        self.manifest = Manifest(
            architecture=architecture_of(module),
            training=[path for path, part in module.named_modules() if part.training],
            blocks=[span.block for span in self._spans],
            unpicklable="",
        )

    def arrays(self, consume: bool) -> dict[str, Array]:
        stored = (span for span in self._spans if span.block["sharing"] != "zeros")
        return {span.block["name"]: span.array(consume) for span in stored}

    def move_to_host(self) -> None:
        for span in self._spans:
            span.move_to_host()


def _check_modules(module: torch.nn.Module) -> None:
    for path, part in module.named_modules():
        packed = any(isinstance(value, torch.ScriptObject) for value in vars(part).values())
        if packed or isinstance(part, torch.jit.ScriptModule):
            raise TypeError(
                f"{path or 'the module'} is TorchScript or has packed weights, which Python cannot"
                " reach, and so it cannot be shared"
            )


def _find(slots: dict[str, Slot]) -> list[_Found]:
    found: dict[int, _Found] = {}
    for path, slot in slots.items():
        tensor = slot.tensor
        kind = unshareable_kind(tensor)
        if not kind and (tensor.is_conj() or tensor.is_neg()):
            kind = "a lazily conjugated or negated view"
        if kind or type(tensor) not in PLAIN_CLASSES:
            raise TypeError(
                f"{path} is {kind or f'a {type(tensor).__name__}'}, and only plain dense tensors"
                " can be shared. Keep quantised weights in such, with an integer dtype."
            )
        found.setdefault(id(tensor), _Found(tensor)).slots[path] = slot
    return list(found.values())


def _overlapping(found: list[_Found]) -> Iterator[list[_Found]]:
    """A storage may hold more than its tensors need, such as a whole mapped file."""
    by_storage: dict[object, list[_Found]] = {}
    for each in found:
        storage = each.tensor.device, each.tensor.untyped_storage().data_ptr()
        by_storage.setdefault(storage if each.tensor.numel() else id(each), []).append(each)
    for neighbours in by_storage.values():
        group: list[_Found] = []
        for each in sorted(neighbours, key=lambda one: one.start):
            if group and each.start >= max(member.end for member in group):
                yield group
                group = []
            group.append(each)
        yield group


def _describe(found: _Found, block_start: int) -> Member:
    tensor = found.tensor
    return Member(
        paths=list(found.slots),
        dtype=str(tensor.dtype).removeprefix("torch."),
        offset=(found.start - block_start) // tensor.element_size(),
        shape=list(tensor.shape),
        strides=list(tensor.stride()),
        parameter=isinstance(tensor, torch.nn.Parameter),
        requires_grad=tensor.requires_grad,
    )
