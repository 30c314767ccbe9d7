"""The manifest, which describes how a model's tensors are stored in datasets.

Tensors that overlap in memory form one block. A block is one tensor of a dataset, and is named
after its first member. The manifest is JSON, so it is safe to read regardless of who wrote it.
"""

from __future__ import annotations

import json
from typing import Literal, TypedDict

from resident._dataset import Dataset
from resident.torch._bytes import read_bytes
from resident.torch._memory import unguarded

# The format is part of the key, so a process never reads a newer one. Format 1 lacks the optional
# fields.
FORMAT = 2
MANIFEST, STRUCTURE = "@manifest", "@structure"

Sharing = Literal["read-only", "copy-on-write", "private", "zeros"]


class Member(TypedDict):
    paths: list[str]  # A tied tensor has several paths.
    dtype: str
    offset: int
    shape: list[int]
    strides: list[int]
    parameter: bool
    requires_grad: bool


class _OptionalBlockFields(TypedDict, total=False):
    # For a block in another dataset: the source's index and the tensor's name there.
    source: tuple[int, str]


class Block(_OptionalBlockFields):
    name: str
    nbytes: int
    sharing: Sharing  # Each process copies a "private" block. A "zeros" block is not stored.
    on_host: bool  # The block stays in host memory, regardless of the dataset's device.
    members: list[Member]


class Source(TypedDict):
    """Another dataset that has some of the blocks."""

    name: str
    key: str  # Empty for a checkpoint.
    check: str  # A value that changes if the name or the key comes to refer to other bytes.


class _OptionalManifestFields(TypedDict, total=False):
    unshared: dict[str, str]  # A description of each part that stays private, by path.
    is_complete: bool  # The blocks contain every tensor that a skeleton lacks.
    sources: list[Source]


class Manifest(_OptionalManifestFields):
    architecture: dict[str, str]
    training: list[str]
    blocks: list[Block]
    unpicklable: str  # Why the dataset has no pickled structure, or "".


def read_manifest(dataset: Dataset) -> Manifest:
    return json.loads(read_bytes(unguarded(dataset[MANIFEST])))  # type: ignore[no-any-return]


def members_of(manifest: Manifest) -> list[Member]:
    return [member for block in manifest["blocks"] for member in block["members"]]
