"""Datasets that a program builds."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from resident import _labels
from resident._arrays import Array, as_array, is_array
from resident._builder import Builder
from resident._changes import find_base
from resident._dataset import Dataset
from resident._draft import Draft, Request
from resident._hints import Hints
from resident._lease import Socket
from resident._warnings import warn


def get_or_create(
    name: str,
    build: Callable[[], object],
    key: object = None,
    *,
    device: object = None,
    durable: bool = False,
    hints: Hints | None = None,
    timeout: float | None = None,
    socket: Socket = None,
    labels: Mapping[str, str] | None = None,
) -> Dataset:
    """Maps the result of `build`, which runs only if no other process has run or is running it.

    If that process raises or dies, the next one takes over. The result is a cache entry: once it
    has no reader it may be evicted, and is then built again.

    Args:
        name: Letters, digits, "_", "-" and ".". Each key has a dataset of its own under it.
        build: Returns a mapping from names to arrays of torch, CuPy, JAX or numpy, or one array,
            which is called "data". Give it its inputs by `functools.partial` or a lambda.
        key: Any value that changes whenever the data would. By default it is a fingerprint of the
            builder's code, of your own code that it uses, and of the values that those refer to.
            The files and environment variables that the builder reads are then checked too.
        device: The device for the data, regardless of where `build` made it. As for `open`.
        durable: Also keep it on the server's disk, so that it survives eviction and restart.
        hints: As for `open`.
        timeout: As for `open`.
        socket: As for `open`.
        labels: Facts for `resident show`, such as a "model" and a "revision". They are not part of
            the key.

    Warns:
        UntrackedInputWarning: There is no key, and the builder used the network or another program.
    """
    builder = Builder(build, key)
    return builder.obtain(
        Request(name, device, durable, hints, timeout, socket, labels=_labels.checked(labels)),
        f"arrays {builder.key}",
        read=lambda dataset: dataset,
        store=lambda draft, metadata: _store(draft, _arrays_in(builder.run()), metadata),
    )


def publish(
    name: str,
    tensors: object,
    *,
    metadata: Mapping[str, str] | None = None,
    device: object = None,
    durable: bool = False,
    hints: Hints | None = None,
    timeout: float | None = None,
    socket: Socket = None,
    labels: Mapping[str, str] | None = None,
) -> Dataset:
    """Publishes a copy of `tensors` as the name's next version, and returns that version.

    From then on, `open(name)` returns it. Readers of the previous version are not affected, and can
    call `wait_for_update`. The previous version is freed when its last reader leaves. Tensors that
    equal its tensors of the same names need no new memory. The arguments that are not listed here
    are as for `get_or_create`.

    Args:
        tensors: An array or a mapping of arrays, as `get_or_create`'s builder returns.
        durable: Also keep the data on the server's disk. Otherwise it exists only on `device`,
            until it is replaced, evicted or removed, or the server stops while nobody reads it.

    Warns:
        UserWarning: The previous version was durable, and this one is not.
    """
    arrays, entries = _arrays_in(tensors), dict(metadata or {})
    if not all(isinstance(text, str) for entry in entries.items() for text in entry):
        raise TypeError("metadata must have strings for its keys and values")

    def store(draft: Draft) -> Dataset:
        if not _allocate_changes(draft, arrays, timeout):
            draft.allocate(arrays)
        dataset = draft.complete(arrays, entries)
        if draft.lease.dropped_durable_copy:
            warn(
                f"{name!r} was durable, and its new version is only in memory."
                " Publish it with durable=True to keep a copy on disk.",
                UserWarning,
            )
        return dataset

    request = Request(name, device, durable, hints, timeout, socket, labels=_labels.checked(labels))
    return request.offer(None, store)


def _allocate_changes(draft: Draft, arrays: dict[str, Array], timeout: float | None) -> bool:
    """If it returns False it holds no lease, so that the previous version can be evicted."""
    if base := find_base(draft.lease.identity, arrays, timeout):
        try:
            draft.allocate(arrays, base)
        except MemoryError:
            return False
    return base is not None


def _store(draft: Draft, arrays: dict[str, Array], metadata: dict[str, str]) -> Dataset:
    draft.allocate(arrays)
    return draft.complete(arrays, metadata)


def _arrays_in(given: object) -> dict[str, Array]:
    if is_array(given):
        given = {"data": given}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise TypeError(
            "expected an array, or a mapping from strings to arrays, not this"
            f" {type(given).__name__}. For a torch module, use resident.torch.share."
        )
    return {name: as_array(name, value) for name, value in given.items()}
