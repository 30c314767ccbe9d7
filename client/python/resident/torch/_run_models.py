"""Tracks the models that a program has loaded under `resident run`, and decides when to share.

A model is shared on its final device: its GPU, or the CPU in a process that sees no GPU. A failure
to share leaves the model unchanged, and is recorded in the report.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator

import torch

from resident import _commands
from resident._draft import Request
from resident._lease import Identity, Lease
from resident.torch._binding import bind_block
from resident.torch._contents import Contents, FoundTensor
from resident.torch._memory import PLAIN_CLASSES, memory_of, plain_dispatch
from resident.torch._model_layout import Span, overlapping
from resident.torch._pretrained import dataset_name, labels_of_model
from resident.torch._run_report import ModelReport
from resident.torch._weights import share_weights

# A model's small buffers are always private, so fewer private bytes than this are not reported.
_SMALLEST_REPORTED = 1 << 20

_models: weakref.WeakKeyDictionary[torch.nn.Module, LoadedModel] = weakref.WeakKeyDictionary()
_parameters: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()

# Datasets that this process has stopped using. Without Resident, their memory would be free again.
_released: list[Identity] = []
_watched: weakref.WeakSet[Lease] = weakref.WeakSet()


class LoadedModel:
    """One loaded model. It holds no module, so only the program's references keep a model alive.

    Attributes:
        is_training: If true, the trainable weights are not shared again when the model moves.
        refusal: Why no part of the model is shared again, or "".
    """

    def __init__(self, root: torch.nn.Module, source: object) -> None:
        self._name = dataset_name(str(source))
        commit = getattr(getattr(root, "config", None), "_commit_hash", None)
        self._labels = labels_of_model(str(source), commit)
        self._labels["builder"] = f"{type(root).__name__} under `resident run`"
        self._report = ModelReport(self._name)
        self.is_training = False
        self.refusal = ""
        for module in root.modules():
            _models[module] = self

    def share_in_place(self, roots: list[torch.nn.Module]) -> None:
        """Shares the weights under `roots` that are not yet shared, on their current device."""
        tensors = _tensors_of(roots)
        devices = {tensor.device for tensor in tensors}
        if len(devices) > 1 or any(device.type not in ("cpu", "cuda") for device in devices):
            self.refuse(roots, "it is spread over several devices, or offloaded")
        elif devices and is_final(device := devices.pop()):
            self.share(roots, device, None)
        else:
            self._report.set_waiting(sum(tensor.nbytes for tensor in tensors))

    def share(
        self, roots: list[torch.nn.Module], device: torch.device, dtype: torch.dtype | None
    ) -> None:
        """Moves the weights to shared memory on `device`, and casts floating-point ones to `dtype`.

        Weights that cannot be shared stay unchanged.
        """
        contents = Contents(roots[0] if len(roots) == 1 else roots)
        if contents.is_sharded or any("_hf_hook" in vars(m) for m in contents.modules.values()):
            self.refusal = "accelerate or torch.distributed manages its weights"
        if self.refusal:
            self.refuse(roots, self.refusal)
            return
        reason = (
            "it is being trained" if self.is_training else "its weights differ from the others'"
        )
        try:
            with plain_dispatch():
                spans = list(self._spans_to_share(contents, device, dtype))
            request = Request(self._name, device, labels=self._labels)
            for dataset, _, names in share_weights(spans, request, device.type == "cpu"):
                for span, name in names.items():
                    tensors = [found.tensor for found in span.found]
                    bind_block(span.block, tensors, dataset[name], dataset.device, transparent=True)
        except Exception as error:
            reason = str(error) or type(error).__name__
        self.report_sharing(roots, reason)
        torch.cuda.empty_cache()

    def report_sharing(self, roots: list[torch.nn.Module], reason: str) -> None:
        """Reports how many bytes under `roots` are shared, and tracks later private copies."""
        shared, private = {}, {}
        for found in Contents(roots).tensors:
            if memory := memory_of(found.tensor):
                shared[id(memory)] = memory.block.nbytes - memory.skew
                memory.on_private = self._report.add_private
                _watch(memory.block._lease)
                if found.tensor.is_leaf and found.is_weight:
                    _parameters[id(found.tensor)] = found.tensor
            elif found.is_weight:
                private[id(found)] = found.tensor.nbytes
        unshared = sum(private.values())
        should_report = unshared >= _SMALLEST_REPORTED or not shared
        self._report.set(sum(shared.values()), unshared * should_report, reason * should_report)

    def refuse(self, roots: list[torch.nn.Module], reason: str) -> None:
        self.refusal = reason
        self._report.set(0, sum(tensor.nbytes for tensor in _tensors_of(roots)), reason)

    def _spans_to_share(
        self, contents: Contents, device: torch.device, dtype: torch.dtype | None
    ) -> Iterator[Span]:
        for group in overlapping([found for found in contents.tensors if self._is_wanted(found)]):
            tensor = group[0].tensor
            converts = tensor.is_floating_point() or tensor.is_complex()
            span = Span(group, device, dtype if converts else None)
            if span.is_converted or tensor.device != device:
                # Module.to would separate overlapping tensors, and leave unregistered ones alone.
                if span.is_dense and group[0].is_registered:
                    yield span
            elif not memory_of(tensor):
                yield span

    def _is_wanted(self, found: FoundTensor) -> bool:
        trains = found.tensor.requires_grad and (self.is_training or found.tensor.grad is not None)
        return (found.is_registered or found.is_weight) and found.tensor.is_leaf and not trains


def is_final(device: torch.device) -> bool:
    """Whether a model is likely to stay on this device. Counting GPUs is safe before a fork."""
    return device.type == "cuda" or (device.type == "cpu" and not torch.cuda.device_count())


def model_of(module: torch.nn.Module) -> LoadedModel | None:
    return _models.get(module)


def models_in(module: torch.nn.Module) -> dict[LoadedModel, list[torch.nn.Module]]:
    """Returns each loaded model that `module` contains parts of, with the outermost such parts."""
    found: dict[LoadedModel, list[torch.nn.Module]] = {}
    pending, seen = [module], set()
    while pending and _models:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            if model := _models.get(part):
                found.setdefault(model, []).append(part)
            else:
                pending += reversed(list(part.children()))
    return found


def shared_parameters() -> list[torch.Tensor]:
    """Returns the parameters of all models that have ever been shared."""
    return [weight for each in _parameters.valuerefs() if (weight := each()) is not None]


def has_only_plain_tensors(roots: list[torch.nn.Module]) -> bool:
    return all(type(tensor) in PLAIN_CLASSES for tensor in _tensors_of(roots))


def would_change(
    roots: list[torch.nn.Module], device: torch.device | None, dtype: torch.dtype | None
) -> bool:
    return any(
        device not in (None, tensor.device)
        or (tensor.is_floating_point() and dtype not in (None, tensor.dtype))
        for tensor in _tensors_of(roots)
    )


def free_released() -> None:
    """Evicts the datasets that this process has stopped using, unless others still want them."""
    while _released:
        with contextlib.suppress(Exception):
            _commands.evict_unless_wanted(_released.pop())


def _watch(lease: Lease) -> None:
    if lease not in _watched:
        _watched.add(lease)
        weakref.finalize(lease, _released.append, lease.identity)


def _tensors_of(roots: list[torch.nn.Module]) -> list[torch.Tensor]:
    return [tensor for root in roots for tensor in (*root.parameters(), *root.buffers())]
