"""Finds or creates the shared copy of weights that this process has loaded.

Weights that are still a checkpoint's unmodified bytes come from that checkpoint's replica. The
others go into a dataset whose key is made of their layout and a few samples. A matching key only
identifies a candidate: a process that finds the dataset compares every byte, and keeps its own copy
of any tensor that differs. So equal models share memory, regardless of the options and steps that
loaded them.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from resident import _commands
from resident._dataset import Dataset
from resident._draft import Draft, Request
from resident._lease import Lease
from resident._tensor import Tensor
from resident.torch import _checkpoint, _stored
from resident.torch._bytes import have_same_bytes, read_bytes
from resident.torch._manifest import FORMAT, Source
from resident.torch._memory import memory_of, strided, unguarded
from resident.torch._model_layout import Span

# A replica holds the whole checkpoint, so it is used only if at least this fraction is needed.
_MIN_USED_FRACTION = 0.75

# If a checkpoint is shared, a remainder smaller than this does not get its own dataset.
_SMALLEST_REMAINDER = 1 << 20

_SAMPLE_SIZE = 256
_CHECKED_TENSORS = 8
_TOKEN = "token"  # The metadata entry that distinguishes two datasets that have had the same key.


class SharedWeights(NamedTuple):
    """One dataset, with the tensor name of each span that it contains."""

    dataset: Dataset
    source: Source
    names: dict[Span, str]


class Prefetch:
    """Makes the server load a directory's checkpoint while this process constructs the model."""

    def __init__(self, directory: Path, request: Request) -> None:
        self._lease: Lease | None = None
        self._thread = threading.Thread(target=self._load, args=(directory, request), daemon=True)
        self._thread.start()

    def finish(self, shared: list[SharedWeights]) -> None:
        """Waits for the prefetch, and evicts the checkpoint if `shared` does not use it."""
        self._thread.join()
        identity, self._lease = self._lease and self._lease.identity, None
        if identity and all(each.dataset.name != identity.name for each in shared):
            with contextlib.suppress(RuntimeError):
                _commands.evict_unless_wanted(identity)

    def _load(self, directory: Path, request: Request) -> None:
        with contextlib.suppress(Exception):  # `share_weights` will hit any error that matters.
            if checkpoint := _checkpoint.usual_checkpoint_in(directory):
                self._lease = request.open(next(_sources_of(checkpoint, request)))


def share_weights(
    spans: Sequence[Span],
    request: Request,
    keep_alignment: bool = False,
    prefetch: Prefetch | None = None,
) -> list[SharedWeights]:
    """Finds or creates shared copies of `spans`, without binding any tensor.

    A span that is in none of the results has no shared copy. With `keep_alignment`, each tensor's
    address stays the same modulo 64, so that the CPU's results stay identical to the last bit.
    """
    spans = [span for span in spans if span.is_constant and span.block["nbytes"]]
    skews = {span: span.skew if keep_alignment else 0 for span in spans}
    shared: list[SharedWeights] = []
    if not request.durable:  # Durable data must outlast the files.
        shared += _in_registered(spans)
        shared += _in_checkpoints([span for span in spans if not skews[span]], request)
    if prefetch:
        prefetch.finish(shared)
    rest = [span for span in spans if not any(span in each.names for each in shared)]
    if sum(span.block["nbytes"] for span in rest) >= (_SMALLEST_REMAINDER if shared else 1):
        shared.append(_in_own_dataset(rest, skews, request))
    return [each for each in shared if each.names]


def open_source(source: Source, request: Request) -> Dataset | None:
    """Opens a manifest's source. Returns None if the dataset is gone or has different bytes now."""
    lease: Lease | None = None
    if source["key"]:
        lease = request.find(source["key"])
    else:
        with contextlib.suppress(FileNotFoundError, RuntimeError, ValueError):
            lease = request.open(source["name"])
    if lease is None:
        return None
    dataset = Dataset(lease)
    return dataset if _check_of(dataset, source["key"]) == source["check"] else None


def _source(dataset: Dataset, key: str = "") -> Source:
    return Source(name=dataset.name, key=key, check=_check_of(dataset, key))


def _check_of(dataset: Dataset, key: str) -> str:
    """Returns a Source's `check`. A version number alone would not do, as it is local to a node."""
    if key:
        return dataset.metadata[_TOKEN]
    tensors = list(dataset.values())
    digest = hashlib.sha256(f"{dataset.version} {dataset.nbytes}".encode())
    for tensor in tensors[:: -(-len(tensors) // _CHECKED_TENSORS)]:
        digest.update(read_bytes(_bytes_of(tensor)[:_SAMPLE_SIZE]))
    return digest.hexdigest()


def _bytes_of(tensor: Tensor) -> torch.Tensor:
    return strided(unguarded(tensor), torch.uint8, 0, (tensor.nbytes,), (1,))


def _in_registered(spans: Sequence[Span]) -> Iterator[SharedWeights]:
    """Yields the spans that are still whole tensors of the dataset that the model came from."""
    by_lease: dict[Lease, dict[Span, str]] = {}
    for span in spans:
        memory = None if span.is_converted else memory_of(span.found[0].tensor)
        if memory and (span.address, span.block["nbytes"]) == _range_of(memory.block):
            by_lease.setdefault(memory.block._lease, {})[span] = memory.block.name
    for lease, names in by_lease.items():
        if sum(span.block["nbytes"] for span in names) >= _MIN_USED_FRACTION * lease.nbytes:
            dataset = Dataset(lease)
            yield SharedWeights(dataset, _source(dataset), names)


def _range_of(tensor: Tensor) -> tuple[int, int]:
    return tensor.address, tensor.nbytes


def _in_checkpoints(spans: Sequence[Span], request: Request) -> Iterator[SharedWeights]:
    for checkpoint in _checkpoint.checkpoints_under(spans):
        least = _MIN_USED_FRACTION * checkpoint.size
        if checkpoint.size < _SMALLEST_REMAINDER and len(checkpoint.names) < len(spans) / 2:
            continue  # A small checkpoint, such as an adapter, joins the remainder.
        if sum(span.block["nbytes"] for span in checkpoint.names) < least:
            continue
        names = {
            span: checkpoint.names[span] for span in _checkpoint.unwritten([*checkpoint.names])
        }
        if sum(span.block["nbytes"] for span in names) < least:
            continue
        for source in _sources_of(checkpoint, request):
            # The server may not see these files, or may see others at the same path.
            with contextlib.suppress(FileNotFoundError, PermissionError, RuntimeError, ValueError):
                dataset = Dataset(request.open(source))
                if all(_has_same_prefix(span, dataset.get(name)) for span, name in names.items()):
                    yield SharedWeights(dataset, _source(dataset), names)
                    break


def _sources_of(checkpoint: _checkpoint.Checkpoint, request: Request) -> Iterator[str]:
    """Yields names and paths to try. A sidecar has its own copy of a Hub model, under a name."""
    if commit := checkpoint.commit:
        for dataset in _commands.list_datasets(request.socket):
            if dataset["commit"] == commit and int(dataset["size"]) >= checkpoint.size * 0.9:
                yield dataset["name"]
    yield from map(str, checkpoint.candidate_paths)


def _has_same_prefix(span: Span, tensor: Tensor | None) -> bool:
    if tensor is None or tensor.nbytes != span.block["nbytes"]:
        return False
    return read_bytes(span.bytes(_SAMPLE_SIZE)) == read_bytes(_bytes_of(tensor)[:_SAMPLE_SIZE])


def _in_own_dataset(spans: list[Span], skews: dict[Span, int], request: Request) -> SharedWeights:
    key = _candidate_key(spans, skews)

    def use(draft: Draft) -> SharedWeights:
        if draft.lease.is_loader:
            arrays = {span.block["name"]: span.array(skews[span]) for span in spans}
            dataset = _stored.store_spans(draft, spans, arrays, {_TOKEN: os.urandom(16).hex()})
            equal = spans
        else:
            dataset = Dataset(draft.lease)
            equal = [span for span in spans if _is_equal(span, dataset, skews[span])]
        names = {span: span.block["name"] for span in equal}
        return SharedWeights(dataset, _source(dataset, key), names)

    return request.offer(key, use)


def _is_equal(span: Span, dataset: Dataset, skew: int) -> bool:
    return have_same_bytes(_bytes_of(dataset[span.block["name"]])[skew:], span.bytes())


def _candidate_key(spans: list[Span], skews: dict[Span, int]) -> str:
    """Computes a key from the layout and from samples of large tensors in the model's first half.

    Adapters and a new head may differ in each process, and must not prevent sharing the rest.
    """
    total = sum(span.block["nbytes"] for span in spans)
    digest, passed = hashlib.sha256(), 0
    for span in spans:
        block = span.block
        layout = block["name"], block["nbytes"], block["members"][0]["dtype"], skews[span]
        digest.update(ascii(layout).encode())
        if passed < total / 2 and block["nbytes"] >= total / len(spans):
            digest.update(read_bytes(span.bytes(_SAMPLE_SIZE)))
        passed += block["nbytes"]
    return f"weights {FORMAT} {digest.hexdigest()[:32]}"
