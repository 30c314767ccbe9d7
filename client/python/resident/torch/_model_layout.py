"""Groups a model's tensors into blocks of memory, and decides how each block is shared."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch

from resident._arrays import Array, locate_torch
from resident._dtypes import BY_COMMON_NAME
from resident.torch._contents import Contents, FoundTensor
from resident.torch._manifest import Block, Manifest, Member, Sharing
from resident.torch._memory import ALIGNMENT, plain_dispatch, set_data, strided

# Smaller buffers are mostly statistics and counters, which kernels write without passing a guard.
_SMALLEST_SHARED_BUFFER = 64 << 10

# Fewer bytes than this on the wrong device are the model's bookkeeping, and not worth a warning.
_SMALLEST_REPORTED = 1 << 20

_WIDEST_ELEMENT = 16


class Span:
    """Tensors that overlap in memory, and therefore form one block.

    Attributes:
        is_constant: The block would be shared if the user had not asked for a private copy.
        is_converted: The block's dtype differs from the current dtype of its single tensor.
    """

    def __init__(
        self, found: list[FoundTensor], device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        """`device` is where the model is shared. Only a dense span can be given a `dtype`."""
        self.found = found
        self._device = device
        first = found[0].tensor
        self._start = _start_of(first)
        if len(found) > 1:  # Each tensor must keep its alignment.
            self._start -= self._start % _WIDEST_ELEMENT
        self._size = max(_end_of(each.tensor) for each in found) - self._start
        self._dtype = dtype or first.dtype
        self.is_converted = self._dtype != first.dtype
        members = [_describe(each, self._start) for each in found]
        members[0]["dtype"] = str(self._dtype).removeprefix("torch.")
        stays = first.is_cpu and not any(each.moves for each in found)
        self.block = Block(
            name=found[0].paths[0] or "data",
            nbytes=self._size // first.element_size() * self._dtype.itemsize
            if self.is_converted
            else self._size,
            sharing=self._choose_sharing(is_elsewhere=stays and device.type != "cpu"),
            on_host=stays,
            members=members,
        )
        self.is_constant = self.block["sharing"] in ("read-only", "copy-on-write")

    @property
    def is_dense(self) -> bool:
        """Whether the span is one tensor with neither gaps nor repeated elements."""
        tensor = self.found[0].tensor
        return len(self.found) == 1 and tensor.nbytes == self._size and all(tensor.stride())

    @property
    def address(self) -> int:
        """The current address of the span's first byte."""
        return int(self.found[0].tensor.untyped_storage().data_ptr()) + self._start

    @property
    def skew(self) -> int:
        """The span's offset from an aligned address. A converted span will be aligned."""
        return 0 if self.is_converted else self.address % ALIGNMENT

    def bytes(self, limit: int | None = None) -> torch.Tensor:
        """Returns the block, or its first `limit` bytes, as a view unless the span is converted."""
        with plain_dispatch():
            tensor = self.found[0].tensor
            size = min(self.block["nbytes"], limit or self.block["nbytes"])
            if not self.is_converted:
                return strided(tensor, torch.uint8, self._start, (size,), (1,))
            count = size // self._dtype.itemsize
            flat = strided(tensor, tensor.dtype, tensor.storage_offset(), (count,), (1,))
            return flat.to(self._device, self._dtype).view(torch.uint8)

    def array(self, skew: int = 0) -> Array:
        """Returns the block as an Array that begins `skew` bytes earlier in its cache line."""

        def locate(allow_gpu: bool) -> tuple[int, object]:
            address, owner = locate_torch(self.bytes(), allow_gpu)
            return address - skew, owner

        first = self.block["members"][0]
        dtype = BY_COMMON_NAME.get(first["dtype"])
        if dtype and self.is_dense and not skew:
            return Array(dtype, tuple(first["shape"]), tuple(first["strides"]), locate)
        return Array("U8", (skew + self.block["nbytes"],), (), locate, skew)

    def move_to(self, device: torch.device | str) -> None:
        """Moves the span's tensors to private memory on `device`."""
        whole, self._start = self.bytes().to(device, copy=True), 0
        for found, member in zip(self.found, self.block["members"], strict=True):
            view = member["offset"], member["shape"], member["strides"]
            set_data(found.tensor, strided(whole, getattr(torch, member["dtype"]), *view))
        self.is_converted = False

    def _choose_sharing(self, is_elsewhere: bool) -> Sharing:
        if is_elsewhere or any(each.is_state for each in self.found):
            return "private"
        if any(each.is_weight for each in self.found):
            return "read-only"
        if self._size < _SMALLEST_SHARED_BUFFER:
            return "private"
        own = strided(self.found[0].tensor, torch.uint8, self._start, (self._size,), (1,))
        # A buffer of zeros is a cache or scratch space.
        return "copy-on-write" if own[:4096].max() or own.max() else "zeros"


class ModelLayout:
    """The spans of a model that is to be shared on `device`."""

    def __init__(self, root: object, private: Sequence[str], device: torch.device) -> None:
        self.contents = contents = contents_on(root, device)
        own = contents.private_paths(private)
        reasons = dict(contents.unshareable)
        usable = []
        for found in contents.tensors:
            if found.moves or found.tensor.is_cpu or found.tensor.device == device:
                usable.append(found)
            else:
                reasons[found.paths[0]] = f"on {found.tensor.device}, and not on {device}"
        with plain_dispatch():
            self.spans = [Span(group, device) for group in overlapping(usable)]
        self._is_complete = not reasons
        for span in self.spans:
            if any(path in own for found in span.found for path in found.paths):
                span.block["sharing"] = "private"
        hosted = [span.block for span in self.spans if span.block["on_host"]]
        if device.type != "cpu" and sum(block["nbytes"] for block in hosted) >= _SMALLEST_REPORTED:
            reasons |= {block["name"]: f"on the CPU, and not on {device}" for block in hosted}
        self._reasons = reasons

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [found.tensor for span in self.spans for found in span.found]

    def manifest(self) -> Manifest:
        modules = self.contents.modules
        return Manifest(
            architecture={path: type(module).__name__ for path, module in modules.items()},
            training=[path for path, module in modules.items() if module.training],
            blocks=[span.block for span in self.spans],
            unpicklable="",
            unshared=self._reasons,
            is_complete=self._is_complete,
        )


def contents_on(root: object, device: torch.device) -> Contents:
    """Lists the contents, after moving the tensors that only their own modules can move."""
    contents = Contents(root)
    # Packed weights work only on the CPU.
    if "an object of packed weights" in contents.unshareable.values():
        for found in contents.tensors:
            found.moves = False
        return contents
    changed = False
    for module in contents.self_moving:
        if any(tensor.device != device for tensor in (*module.parameters(), *module.buffers())):
            module.to(device)
            changed = True
    # As with Module.to, a buffer that the program also references elsewhere must stay where it is.
    moving = {id(f.tensor) for f in contents.tensors if f.moves and f.tensor.device != device}
    aliases: dict[int, torch.Tensor] = {}
    for module in contents.modules.values():
        for name, buffer in list(vars(module)["_buffers"].items()):
            if id(buffer) in moving:
                module._buffers[name] = alias = aliases.setdefault(id(buffer), buffer.detach())
                vars(alias).update(vars(buffer))
                changed = True
    return Contents(root) if changed else contents


def overlapping(found: list[FoundTensor]) -> Iterator[list[FoundTensor]]:
    """Groups tensors that overlap. Sharing a storage is not enough, as it may be a whole file."""
    by_storage: dict[object, list[FoundTensor]] = {}
    for each in found:
        storage = each.tensor.device, each.tensor.untyped_storage().data_ptr()
        by_storage.setdefault(storage if each.tensor.numel() else id(each), []).append(each)
    for neighbours in by_storage.values():
        group: list[FoundTensor] = []
        end = 0
        for each in sorted(neighbours, key=lambda one: _start_of(one.tensor)):
            if group and _start_of(each.tensor) >= end:
                yield group
                group = []
            group.append(each)
            end = max(end, _end_of(each.tensor))
        yield group


def _start_of(tensor: torch.Tensor) -> int:
    return int(tensor.storage_offset() * tensor.element_size())


def _end_of(tensor: torch.Tensor) -> int:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    elements = 1 + sum((length - 1) * step for length, step in axes)
    return _start_of(tensor) + (elements * tensor.element_size() if tensor.numel() else 0)


def _describe(found: FoundTensor, block_start: int) -> Member:
    tensor = found.tensor
    return Member(
        paths=found.paths,
        dtype=str(tensor.dtype).removeprefix("torch."),
        offset=(_start_of(tensor) - block_start) // tensor.element_size(),
        shape=list(tensor.shape),
        strides=list(tensor.stride()),
        parameter=isinstance(tensor, torch.nn.Parameter),
        requires_grad=tensor.requires_grad and tensor.is_leaf,
    )
