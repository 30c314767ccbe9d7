"""Stores a model in a dataset, and gets it back from there."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from resident._arrays import Array, array_of_bytes
from resident._dataset import Dataset
from resident._draft import Draft
from resident._tensor import device_name
from resident._warnings import PrivateTensorWarning, warn
from resident.torch import _signing, _structure
from resident.torch._binding import Binder
from resident.torch._bytes import read_bytes
from resident.torch._manifest import MANIFEST, STRUCTURE, Manifest
from resident.torch._memory import unguarded
from resident.torch._model_layout import ModelLayout, Span

_MAX_LISTED_PARTS = 3


def device_of(draft: Draft) -> torch.device:
    return torch.device(device_name(draft.lease.ordinal))


def store_model(
    draft: Draft,
    root: object,
    model_layout: ModelLayout,
    manifest: Manifest,
    purpose: str,
    metadata: Mapping[str, str],
) -> Dataset:
    """Stores the manifest, the blocks that are in no source, and a pickle signed for `purpose`.

    The pickle is omitted if the manifest has an "unpicklable" reason, or if pickling fails.
    """
    spans = [
        s for s in model_layout.spans if s.block["sharing"] != "zeros" and "source" not in s.block
    ]
    arrays = {span.block["name"]: span.array() for span in spans}
    if not manifest["unpicklable"]:
        try:
            signed = _signing.sign(_structure.dump(root, model_layout), purpose)
            arrays[STRUCTURE] = array_of_bytes(signed)
        except Exception as error:
            manifest["unpicklable"] = str(error) or type(error).__name__
    arrays[MANIFEST] = array_of_bytes(json.dumps(manifest).encode())
    return store_spans(draft, spans, arrays, metadata)


def store_spans(
    draft: Draft, spans: Sequence[Span], arrays: Mapping[str, Array], metadata: Mapping[str, str]
) -> Dataset:
    """Stores `arrays`. If a second copy does not fit the GPU, moves `spans` to the host first."""
    try:
        draft.allocate(arrays)
    except MemoryError:
        on_gpu = [span for span in spans if span.found[0].tensor.is_cuda and not span.is_converted]
        if draft.lease.ordinal < 0 or not on_gpu:
            raise
        for span in on_gpu:
            span.move_to("cpu")
        torch.cuda.empty_cache()
        try:
            draft.allocate(arrays)
        except Exception:
            for span in on_gpu:
                span.move_to(device_of(draft))
            raise
    return draft.complete(arrays, metadata)


def unpickle_model(binder: Binder, purpose: str) -> Any:
    """Unpickles the model, or raises with the reason why this process must construct it."""
    dataset = binder.dataset
    if STRUCTURE not in dataset:
        raise TypeError(f"it cannot be pickled: {binder.manifest['unpicklable']}")
    data = _signing.verify(read_bytes(unguarded(dataset[STRUCTURE])), purpose)
    with _structure.collector_paused():
        return _structure.load(data, binder.new_tensors(), dataset.device)


def warn_of_unshared(name: str, manifest: Manifest) -> None:
    if parts := [f"{path} is {kind}" for path, kind in manifest.get("unshared", {}).items()]:
        more = len(parts) - _MAX_LISTED_PARTS
        listed = "; ".join(parts[:_MAX_LISTED_PARTS]) + f"; and {more} more" * (more > 0)
        warn(f"parts of {name!r} stay private: {listed}.", PrivateTensorWarning)
