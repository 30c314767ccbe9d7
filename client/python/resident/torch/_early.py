"""A module whose first layers run while its last ones load."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from resident._early import EarlyDataset, open_early
from resident._tensor import Tensor
from resident.torch._contents import Contents
from resident.torch._guard import guard_tensor
from resident.torch._memory import Memory

Module = TypeVar("Module", bound=torch.nn.Module)


@contextlib.contextmanager
def load_early(
    module: Module,
    source: str | os.PathLike[str],
    *,
    strict: bool = True,
    private: Sequence[str] = (),
    **options: Any,
) -> Iterator[Module]:
    """Gives a module the tensors of a checkpoint, and lets it run while they load.

    Within the block, torch's current stream waits for each parameter when the module accesses it. A
    call of the module returns only correct results: it waits for its stream, and raises if the load
    has failed. The block ends when every tensor has arrived, and the module is then an ordinary
    one.

    Args:
        module: Usually built on the "meta" device. Its parameters become shared and read-only, with
            the checkpoint's dtypes, and its buffers are copied.
        source: The module's state dict, in a file that `resident.open` accepts.
        strict: Refuse a checkpoint that has a tensor which the module lacks.
        private: As for `share`. The matching parameters are copied too.
        options: As for `resident.open_early`.

    Raises:
        ValueError: The checkpoint lacks a parameter, or a buffer that has no data, or has one with
            a different shape. The module is then unchanged.
    """
    slots = _slots_of(module)
    copied = Contents(module, is_skeleton=True).private_paths(private) & slots.keys()
    copied |= {path for path, slot in slots.items() if not slot.is_parameter}
    options.setdefault("first", sorted(slots, key=lambda path: path not in copied))
    dataset = open_early(source, **options)
    if strict and (spare := [name for name in dataset if name not in slots]):
        raise ValueError(
            f"the module has no place for {len(spare)} of the tensors of {dataset.name!r}, such as"
            f" {spare[0]!r}. To leave them out, give strict=False."
        )
    names = _bind(slots, copied, dataset)

    def wait_for(tensor: object) -> None:
        if (name := names.get(id(tensor))) is not None:
            dataset.tensor(name, stream=dataset._torch_stream())

    def confirm(*_: object) -> None:
        if dataset.device != "cpu":
            torch.cuda.current_stream(dataset.device).synchronize()
        dataset.check()

    parts = list(module.modules())
    for part in parts:
        part._parameters = _WaitingParameters(part._parameters, wait_for)
    hook = module.register_forward_hook(confirm)

    def finish() -> None:
        """Removes the hooks. If the load has failed they stay, so that the module keeps raising."""
        dataset._await_all_on(dataset._torch_stream())
        confirm()
        hook.remove()
        for part in parts:
            part._parameters = dict(dict.items(part._parameters))

    try:
        yield module
    except Exception:
        with contextlib.suppress(Exception):
            finish()
        raise
    dataset.wait()
    finish()


class _WaitingParameters(dict[str, Any]):
    """A module's parameter dict that waits for each parameter on access.

    A forward hook on each module would miss the parameters that its parent accesses directly.
    """

    def __init__(self, parameters: dict[str, Any], wait_for: Callable[[object], None]) -> None:
        super().__init__(dict.items(parameters))
        self._wait_for = wait_for

    def __getitem__(self, name: str) -> Any:
        parameter = super().__getitem__(name)
        self._wait_for(parameter)
        return parameter

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def items(self) -> Any:
        return ((name, self[name]) for name in self)

    def values(self) -> Any:
        return (self[name] for name in self)


class _Slot(NamedTuple):
    """The location of a parameter or a buffer in its module."""

    container: dict[str, Any]
    key: str
    is_parameter: bool

    @property
    def tensor(self) -> torch.Tensor:
        return self.container[self.key]


def _slots_of(root: torch.nn.Module) -> dict[str, _Slot]:
    return {
        f"{path}.{name}".removeprefix("."): _Slot(table, name, table is module._parameters)
        for path, module in root.named_modules()
        for table in (module._parameters, module._buffers)
        for name, tensor in table.items()
        if tensor is not None
    }


def _as_parameter(block: Tensor) -> torch.Tensor:
    memory = Memory(block)
    return guard_tensor(torch.nn.Parameter(memory.map(), requires_grad=False), memory)


def _bind(slots: dict[str, _Slot], copied: set[str], dataset: EarlyDataset) -> dict[int, str]:
    """Replaces the module's tensors. Returns each shared parameter's dataset name, by its id."""
    # A checkpoint has only one of the names of a tied weight.
    saved = {id(slot.tensor): path for path, slot in slots.items() if path in dataset}
    old_tensors = {path: slot.tensor for path, slot in slots.items()}
    for path, old in old_tensors.items():
        name = saved.get(id(old))
        if name is None and slots[path].is_parameter:
            raise ValueError(f"{dataset.name!r} has no tensor {path!r}, and the module needs one")
        if name is None and old.is_meta:
            raise ValueError(
                f"{dataset.name!r} has no tensor {path!r}, and that buffer has no data on the meta"
                " device. Build only the parameters there, as accelerate.init_empty_weights() does."
            )
        if name is not None and (shape := dataset._unawaited(name).shape) != tuple(old.shape):
            raise ValueError(f"{name!r} has the shape {shape}, and the module's {tuple(old.shape)}")

    own = {id(old_tensors[path]) for path in copied}
    new_tensors: dict[int, torch.Tensor] = {}
    for path, old in old_tensors.items():
        name = saved.get(id(old))
        if id(old) in new_tensors:
            pass
        elif name is None:
            new_tensors[id(old)] = old.to(dataset.device)
        elif id(old) not in own:
            new_tensors[id(old)] = _as_parameter(dataset._unawaited(name))
        elif slots[path].is_parameter:
            new_tensors[id(old)] = torch.nn.Parameter(
                dataset[name].torch().clone(), old.requires_grad
            )
        else:
            new_tensors[id(old)] = dataset[name].torch().clone()
    for path, old in old_tensors.items():
        slots[path].container[slots[path].key] = new_tensors[id(old)]
    return {id(new_tensors[old]): name for old, name in saved.items() if old not in own}
