"""Describes what the server holds."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Mapping
from typing import Any

from resident import _commands
from resident._lease import Socket


@dataclasses.dataclass(frozen=True)
class ReaderInfo:
    """A process that holds or has built a dataset, in its own words.

    Attributes:
        pid: As the process sees it. Zero means unknown.
        command: Its command line without secrets, or else the program's name.
        pod: Its Kubernetes pod as NAMESPACE/NAME, or "".
    """

    pid: int
    command: str
    pod: str


@dataclasses.dataclass(frozen=True)
class ReplicaInfo:
    """One copy of a dataset.

    Attributes:
        version: The dataset's version that it holds.
        device: A GPU's UUID, "host" or "host-cache".
        state: "loading", "resident" or "damaged".
        exclusive_bytes: The memory that only it uses.
        shared_bytes: The memory that other replicas use too.
        lease_count: The number of times that it is open.
        readers: The holders of up to 64 of those leases.
    """

    version: int
    device: str
    state: str
    exclusive_bytes: int
    shared_bytes: int
    lease_count: int
    readers: tuple[ReaderInfo, ...]


@dataclasses.dataclass(frozen=True)
class DatasetInfo:
    """A dataset as `resident show` describes it.

    Attributes:
        name: Its full name, which `open` and `remove` take.
        version: Its current version.
        nbytes: Its size.
        source: Its path or URL, or None if a program supplied the data.
        model: The model that it is of, or "".
        created: When the name got this version.
        creator: The process that supplied the data, if that is known.
        labels: What the creator said of the data, such as its revision, dtype and builder.
        automatic: The server chose the name, for data that was built or opened by its path.
        durable: The server keeps the data on its disk.
        pinned: It is not evicted when it is idle.
        in_disk_cache: The disk cache has it.
        replicas: Its copies in memory.
    """

    name: str
    version: int
    nbytes: int
    source: str | None
    model: str
    created: datetime.datetime
    creator: ReaderInfo | None
    labels: Mapping[str, str]
    automatic: bool
    durable: bool
    pinned: bool
    in_disk_cache: bool
    replicas: tuple[ReplicaInfo, ...]


def list_datasets(*, socket: Socket = None) -> list[DatasetInfo]:
    """Describes every dataset of the server, sorted by name. It loads nothing.

    Args:
        socket: As for `open`.
    """
    return [_dataset_from(each) for each in _commands.list_datasets(socket)]


def describe(name: str, *, socket: Socket = None) -> DatasetInfo:
    """Describes one dataset. It loads nothing.

    Args:
        name: A dataset's name, or a builder's plain name for its newest entry.
        socket: As for `open`.

    Raises:
        FileNotFoundError: There is no such dataset.
    """
    return _dataset_from(_commands.describe_dataset(name, socket))


def _reader_from(reader: dict[str, Any]) -> ReaderInfo:
    return ReaderInfo(reader["pid"], reader["command"] or reader["program"], reader["pod"])


def _replica_from(replica: dict[str, Any]) -> ReplicaInfo:
    return ReplicaInfo(
        version=int(replica["version"]),
        device=replica["device"],
        state=replica["state"].removeprefix("REPLICA_STATE_").lower(),
        exclusive_bytes=int(replica["exclusive_bytes"]),
        shared_bytes=int(replica["shared_bytes"]),
        lease_count=replica["lease_count"],
        readers=tuple(_reader_from(holder["reader"]) for holder in replica["holders"]),
    )


def _dataset_from(dataset: dict[str, Any]) -> DatasetInfo:
    """Takes the JSON form of residency.proto's Dataset, in which a large integer is a string."""
    source, provenance = dataset.get("source", {}), dataset.get("provenance")
    seconds = int(dataset["create_time_ns"]) / 1e9
    return DatasetInfo(
        name=dataset["name"],
        version=int(dataset["version"]),
        nbytes=int(dataset["size"]),
        source=source.get("path") or source.get("url"),
        model=dataset["model"],
        created=datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc),
        creator=_reader_from(provenance["creator"]) if provenance else None,
        labels=provenance["labels"] if provenance else {},
        automatic=dataset["automatic"],
        durable=dataset["durable"],
        pinned=dataset["pinned"],
        in_disk_cache=dataset["in_disk_cache"],
        replicas=tuple(map(_replica_from, dataset["replicas"] + dataset["cached_replicas"])),
    )
