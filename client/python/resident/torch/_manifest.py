"""How a model's tensors lie in datasets.

Tensors that overlap in memory form one block, which is one tensor of a dataset and is named for the
first of them. The manifest is JSON, so it is safe to read whoever wrote it.
"""

from __future__ import annotations

import json
from typing import Literal, TypedDict

from resident._dataset import Dataset
from resident.torch._bytes import read_bytes
from resident.torch._memory import unguarded

# It is part of the key, so a process never meets a later one. Format 1 lacks the optional fields.
FORMAT = 2
MANIFEST, STRUCTURE = "@manifest", "@structure"

Sharing = Literal["read-only", "copy-on-write", "private", "zeros"]


class Member(TypedDict):
    paths: list[str]  # Several if it is tied.
    dtype: str
    offset: int
    shape: list[int]
    strides: list[int]
    parameter: bool
    requires_grad: bool


class _OptionalBlockFields(TypedDict, total=False):
    source: tuple[int, str]  # If it is in another dataset: that source's index, and its name there.


class Block(_OptionalBlockFields):
    name: str
    nbytes: int
    sharing: Sharing  # Each process copies a private one. The dataset leaves out one of zeros.
    on_host: bool  # Whatever the dataset's device.
    members: list[Member]


class Source(TypedDict):
    """Another dataset that has some of the blocks."""

    name: str
    key: str  # Empty for a checkpoint.
    check: str  # It changes if the name or the key comes to stand for other bytes.


class _OptionalManifestFields(TypedDict, total=False):
    unshared: dict[str, str]  # What each part that stays private is, by its path.
    is_complete: bool  # The blocks have every tensor that a skeleton lacks.
    sources: list[Source]


class Manifest(_OptionalManifestFields):
    architecture: dict[str, str]
    training: list[str]
    blocks: list[Block]
    unpicklable: str  # Why there is no structure.


def read_manifest(dataset: Dataset) -> Manifest:
    return json.loads(read_bytes(unguarded(dataset[MANIFEST])))  # type: ignore[no-any-return]


def members_of(manifest: Manifest) -> list[Member]:
    return [member for block in manifest["blocks"] for member in block["members"]]
