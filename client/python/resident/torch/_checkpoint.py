"""Finds the tensors whose bytes are still exactly those of a safetensors file.

The frameworks map a checkpoint, and leave a tensor in that mapping unless they convert it. So a
tensor's address identifies its file and its name in that file, and the page table shows whether the
tensor has been written.
"""

from __future__ import annotations

import bisect
import collections
import contextlib
import json
import mmap
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from resident.torch._model_layout import Span

_LARGEST_HEADER = 100_000_000
_USUAL_NAMES = ("model.safetensors", "diffusion_pytorch_model.safetensors")

# The top bytes of the /proc/self/pagemap entries whose page is absent or file-backed.
_UNWRITTEN = bytes(top for top in range(256) if top & 0x20 or not top & 0xC0)


class Checkpoint(NamedTuple):
    """A safetensors file, or the index of several.

    Attributes:
        size: The total size of its files in bytes.
        names: For each span, the name of the checkpoint's tensor that it maps.
    """

    path: Path
    size: int
    names: dict[Span, str]

    @property
    def commit(self) -> str | None:
        """The checkpoint's commit, if it is in a Hugging Face cache."""
        parts = self.path.parts[:-1]
        return parts[parts.index("snapshots") + 1] if "snapshots" in parts[:-1] else None

    @property
    def candidate_paths(self) -> list[Path]:
        """The paths that the server can try. `resident ls` shows the last part of the one used."""
        if self.path.name.removesuffix(".index.json") not in _USUAL_NAMES:
            return [self.path]
        directory = self.path.parent
        main = directory.parent.parent / "refs/main"
        if self.commit and main.is_file() and main.read_text() == directory.name:
            directory = directory.parent.parent
        return [directory, self.path]


class _Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


def checkpoints_under(spans: Sequence[Span]) -> Iterator[Checkpoint]:
    """Yields the checkpoints that some spans map. The spans may have been written since."""
    mappings = _file_mappings()
    starts = [mapping.start for mapping in mappings]
    places: dict[str, dict[Span, tuple[int, int]]] = collections.defaultdict(dict)
    for span in spans:
        if mappings and span.found[0].tensor.is_cpu and not span.is_converted:
            address = span.address
            mapping = mappings[bisect.bisect(starts, address) - 1]
            if mapping.start <= address < mapping.end:
                begin = address - mapping.start + mapping.offset
                places[mapping.path][span] = begin, begin + span.block["nbytes"]

    checkpoints: dict[Path, Checkpoint] = {}
    for path, ranges in places.items():
        try:
            whole, files = _checkpoint_of(Path(path))
            tensors = _tensors_in(path)
            size = sum(file.stat().st_size for file in files)
        # The file was deleted or has another format.
        except (OSError, ValueError, LookupError, TypeError):
            continue
        names = checkpoints.setdefault(whole, Checkpoint(whole, size, {})).names
        names |= {span: tensors[place] for span, place in ranges.items() if place in tensors}
    yield from checkpoints.values()


def usual_checkpoint_in(directory: Path) -> Checkpoint | None:
    """Returns the checkpoint that transformers loads by default, with empty `names`."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        whole, files = _checkpoint_of(min(directory.glob("model*.safetensors")))
        if whole.name.removesuffix(".index.json") in _USUAL_NAMES:
            return Checkpoint(whole, sum(file.stat().st_size for file in files), {})
    return None


def unwritten(spans: Sequence[Span]) -> list[Span]:
    """Returns the spans that have no written page, or [] if the kernel does not tell."""
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as table:
            return [span for span in spans if _is_unwritten(table.fileno(), span)]
    except OSError:
        return []


def _is_unwritten(table: int, span: Span) -> bool:
    first = span.address // mmap.PAGESIZE
    count = (span.address + span.block["nbytes"] - 1) // mmap.PAGESIZE + 1 - first
    entries = os.pread(table, 8 * count, 8 * first)
    return len(entries) == 8 * count and not entries[7::8].translate(None, _UNWRITTEN)


def _file_mappings() -> list[_Mapping]:
    mappings = []
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        if line.endswith(".safetensors") or "/blobs/" in line:
            addresses, _, offset, _, _, path = line.split(maxsplit=5)
            start, end = (int(address, 16) for address in addresses.split("-"))
            mappings.append(_Mapping(start, end, int(offset, 16), path))
    return mappings


def _checkpoint_of(file: Path) -> tuple[Path, set[Path]]:
    """Returns the path that the server must open for this file's tensors, and all its files."""
    if file.parent.name == "blobs":  # A Hugging Face cache links to the blob under its real name.
        links = file.parent.with_name("snapshots").rglob("*.safetensors")
        file = [link for link in sorted(links) if link.resolve() == file][0]  # noqa: RUF015
    for index in sorted(file.parent.glob("*.safetensors.index*.json")):
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
        if file.name in shards:
            return index, {file.parent / shard for shard in shards}
    return file, {file}


def _tensors_in(path: str) -> dict[tuple[int, int], str]:
    """Maps each tensor's start and end offsets in the file to its name."""
    with open(path, "rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(size, _LARGEST_HEADER)))
    places = ((name, header[name]["data_offsets"]) for name in header if name != "__metadata__")
    return {(8 + size + begin, 8 + size + end): name for name, (begin, end) in places}
