"""Creates a process's tensors from stored blocks, or points its existing tensors at them."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from resident._dataset import Dataset
from resident._dtypes import BY_COMMON_NAME
from resident._tensor import Tensor
from resident.torch._contents import Contents
from resident.torch._guard import guard_tensor
from resident.torch._manifest import Block, Manifest, Member, members_of
from resident.torch._memory import Memory, plain_dispatch, set_data, strided, unguarded


class Binder:
    """Binds the blocks of one manifest.

    Args:
        dataset: The dataset that contains the manifest.
        sources: The other datasets that the manifest names, in the manifest's order.
        transparent: As for `bind_block`.
    """

    def __init__(
        self,
        manifest: Manifest,
        dataset: Dataset,
        sources: Sequence[Dataset] = (),
        transparent: bool = False,
    ) -> None:
        self.manifest = manifest
        self.dataset = dataset
        self._sources = sources
        self._transparent = transparent

    def new_tensors(self) -> list[torch.Tensor]:
        """Creates a tensor for each member of the manifest."""
        tensors = []
        with torch.inference_mode(False):
            for block in self.manifest["blocks"]:
                views, memory = _views(block, *self._location_of(block), self._transparent)
                for view, member in zip(views, block["members"], strict=True):
                    trains = _requires_grad(member, memory)
                    tensor = torch.nn.Parameter(view, trains) if member["parameter"] else view
                    tensors.append(guard_tensor(tensor, memory) if memory else tensor)
        return tensors

    def bind(self, tensors: Sequence[torch.Tensor]) -> None:
        """Points `tensors`, one for each member of the manifest, at their stored blocks."""
        remaining = iter(tensors)
        for block in self.manifest["blocks"]:
            own = [next(remaining) for _ in block["members"]]
            bind_block(block, own, *self._location_of(block), self._transparent)

    def fill(self, contents: Contents, name: str) -> None:
        """Binds a model that was constructed in this process, by the paths of its tensors."""
        found = contents.by_path()
        self._check_architecture(contents, name)
        tensors: dict[int, torch.Tensor] = {}
        for member in members_of(self.manifest):
            tensor = found[member["paths"][0]].tensor
            if id(tensor) in tensors:  # The skeleton tied this tensor, but the builder did not.
                tensor = torch.nn.Parameter(tensor) if member["parameter"] else tensor.detach()
            tensors[id(tensor)] = tensor
            for path in member["paths"]:
                if found[path].tensor is not tensor:
                    _replace(contents, path, tensor)
        self.bind(list(tensors.values()))
        training = set(self.manifest["training"])
        for path, module in contents.modules.items():
            module.training = path in training

    def _location_of(self, block: Block) -> tuple[Tensor | None, str]:
        if "source" in block:
            index, name = block["source"]
            return self._sources[index][name], self.dataset.device
        stored = None if block["sharing"] == "zeros" else self.dataset[block["name"]]
        return stored, self.dataset.device

    def _check_architecture(self, contents: Contents, name: str) -> None:
        members = members_of(self.manifest)
        shapes = {path: member["shape"] for member in members for path in member["paths"]}
        unshared = self.manifest.get("unshared", {})
        own_shapes = {
            path: list(found.tensor.shape)
            for path, found in contents.by_path().items()
            if path in shapes or found.tensor.is_meta or (found.is_registered and not unshared)
        }
        own_classes = {path: type(module).__name__ for path, module in contents.modules.items()}
        for shared, own in (self.manifest["architecture"], own_classes), (shapes, own_shapes):
            for path in [*shared, *own]:
                if shared.get(path) != own.get(path):
                    raise ValueError(
                        f"{name!r} is shared with another architecture: {path or 'the module'} is"
                        f" {shared.get(path, 'missing')} there, and {own.get(path, 'missing')}"
                        " here. Use another name or key, or a skeleton that matches the builder."
                    )


def bind_block(
    block: Block,
    tensors: Sequence[torch.Tensor],
    stored: Tensor | None,
    device: str,
    transparent: bool = False,
) -> Memory | None:
    """Points the block's tensors at its stored bytes. Returns None if they got a private copy.

    With `transparent`, they keep `requires_grad`, and any write gives a private copy.
    """
    with torch.inference_mode(False), plain_dispatch():
        views, memory = _views(block, stored, device, transparent)
        for tensor, view, member in zip(tensors, views, block["members"], strict=True):
            trains = _requires_grad(member, memory)
            if tensor.is_meta or tensor.is_inference() or tensor._is_view() or not tensor.is_leaf:
                torch._C._swap_tensor_impl(tensor, view.detach().requires_grad_(trains))
            else:
                set_data(tensor.requires_grad_(False), view)
                tensor.requires_grad_(trains)
            if memory:
                guard_tensor(tensor, memory)
    return memory


def _views(
    block: Block, stored: Tensor | None, device: str, transparent: bool
) -> tuple[list[torch.Tensor], Memory | None]:
    sharing, members, memory = block["sharing"], block["members"], None
    device = "cpu" if block["on_host"] else device
    if stored is None:
        whole = torch.zeros(block["nbytes"], dtype=torch.uint8, device=device)
    elif sharing in ("read-only", "copy-on-write"):
        policy = "transparent" if transparent else sharing
        memory = Memory(stored, policy, skew=stored.nbytes - block["nbytes"])
        whole = memory.map()
    else:
        whole = unguarded(stored).to(device, copy=True)
    if memory and not memory.skew and len(members) == 1 and _is_all_of(members[0], memory.block):
        return [whole], memory
    layouts = ((getattr(torch, m["dtype"]), m["offset"], m["shape"], m["strides"]) for m in members)
    return [strided(whole, *layout) for layout in layouts], memory


def _is_all_of(member: Member, stored: Tensor) -> bool:
    layout = BY_COMMON_NAME.get(member["dtype"]), tuple(member["shape"]), tuple(member["strides"])
    return layout == (stored.dtype, stored.shape, stored.strides)


def _requires_grad(member: Member, memory: Memory | None) -> bool:
    return member["requires_grad"] and (memory is None or memory.policy == "transparent")


def _replace(contents: Contents, path: str, tensor: torch.Tensor) -> None:
    owner, _, name = path.rpartition(".")
    attributes = vars(contents.modules[owner]) if owner in contents.modules else {}
    for table in (attributes.get("_parameters", {}), attributes.get("_buffers", {}), attributes):
        if name in table:
            table[name] = tensor
            return
    raise ValueError(f"{path} is tied to other tensors here than in the shared model")
