"""Loads an engine's models with shared weights, and suspends and resumes those weights."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import itertools
import json
import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import torch

import resident
from resident.engines._loaded import (
    LoadedFromCheckpoint,
    LoadedWithDummies,
    Recipe,
    first_difference,
    read_record,
)
from resident.engines._options import Options
from resident.engines._ranks import Ranks

READ_ONLY = (
    "the weights are shared with other engines and are read-only. To update them in place, start"
    " the engine without --load-format resident."
)

_RECORD_FORMAT = 1  # It is part of the key, so a new format only makes engines load again.
_WEIGHT_FILES = (".safetensors", ".bin", ".pt", ".pth", ".gguf")
_OTHER_FILES = re.compile(r".*\.py|.*\.index\.json|.*quant.*\.json")

# A resume may take this much longer than its wait for memory, to copy or to outlast a restart.
_RESUME_SECONDS = 60

# A load needs this much besides the weights, for the server's CUDA context.
_CONTEXT_BYTES = 1 << 30


@dataclasses.dataclass(frozen=True)
class Source:
    """Which weights a rank loads.

    Attributes:
        name: Words for the dataset's name. Engines share only under one name, so it must not
            depend on the path by which an engine has found the files.
        folder: The checkpoint's local directory.
        key: All else that is sure to change the weights, such as the dtype and the rank.
        parts: The number of ranks among which the checkpoint is divided.
    """

    name: Sequence[object]
    folder: str
    key: Mapping[str, object]
    parts: int = 1


class _NotResidentError(Exception):
    """Ends a call of get_or_create that only looks for a dataset."""


class SharedWeights:
    """The shared weights of one worker, which may have a draft model besides its main one."""

    def __init__(self, options: Options, log: logging.Logger) -> None:
        self.options = options
        self._log = log
        self._datasets: list[resident.Dataset] = []

    @property
    def nbytes(self) -> int:
        return sum(dataset.nbytes for dataset in self._datasets)

    def load(self, source: Source, recipe: Recipe, ranks: Ranks) -> torch.nn.Module:
        """Returns the model that `recipe` loads, with its large constant tensors shared."""
        model, dataset = _Load(source, recipe, ranks, self.options, self._log).run()
        self._datasets.append(dataset)
        vars(model)["load_weights"] = refuse_update
        return model

    def suspend(self) -> None:
        for dataset in self._datasets:
            dataset.suspend()

    def resume(self, ranks: Ranks, private_bytes: int = 0) -> None:
        """Resumes every rank's weights, or none. It also makes space for `private_bytes`."""
        failure = None
        try:
            for dataset in self._datasets:
                hints = self.options.hints(private_bytes if dataset is self._datasets[-1] else 0)
                dataset.resume(hints=hints, timeout=self.options.deadline + _RESUME_SECONDS)
        except (MemoryError, OSError, RuntimeError, ValueError) as error:
            failure = str(error)
        if not ranks.all(failure is None):
            self.suspend()
            raise RuntimeError(f"the engine stays asleep: {failure or 'another rank cannot wake.'}")

    def make_space(self, nbytes: int, device: torch.device) -> None:
        """Has the server evict idle datasets, and waits until that much is free."""
        hints = self.options.hints()
        resident.reclaim(nbytes, device=device, priority=hints.priority, deadline=hints.deadline)


def refuse_update(*_arguments: object, **_options: object) -> NoReturn:
    raise RuntimeError(READ_ONLY)


def memory_outside_torch(device: torch.device) -> int:
    """Returns what is used on a GPU, by any process, apart from this one's torch allocator."""
    free, total = torch.cuda.mem_get_info(device)
    return int(total - free - torch.cuda.memory_reserved(device))


class _Load:
    def __init__(
        self, source: Source, recipe: Recipe, ranks: Ranks, options: Options, log: logging.Logger
    ) -> None:
        self._source = source
        self._recipe = recipe
        self._ranks = ranks
        self._options = options
        self._log = log
        self._files = _describe_files(source.folder)
        words = "-".join(str(word).removeprefix("torch.") for word in source.name)
        self._name = re.sub(r"[^A-Za-z0-9_.-]+", "-", words)[:64]
        self._loaded: LoadedFromCheckpoint | None = None
        self._has_stored = False

    def run(self) -> tuple[torch.nn.Module, resident.Dataset]:
        # Only the first rank waits for another engine's load. If each rank did, two engines that
        # start together could each wait for the other.
        dataset = self._get_or_create(0, self._load_as_first) if self._ranks.is_first else None
        if dataset is not None and self._loaded:
            return self._bind(self._loaded, dataset)
        if self._ranks.all(True):
            dataset = self._find() if dataset is None else dataset
            if (model := self._try_with_dummies(dataset)) is not None and dataset is not None:
                return model, dataset
        del dataset  # It may have to make way for the private copy.
        return self._load_and_compare()

    def _load_as_first(self) -> dict[str, torch.Tensor]:
        self._ranks.all(False)  # This tells the other ranks that the weights are not resident.
        return self._arrays_of(self._read_checkpoint())

    def _find(self) -> resident.Dataset | None:
        def give_up() -> NoReturn:
            raise _NotResidentError

        with contextlib.suppress(_NotResidentError):
            return self._get_or_create(0, give_up)
        return None

    def _try_with_dummies(self, dataset: resident.Dataset | None) -> torch.nn.Module | None:
        record = None if dataset is None else read_record(dataset)
        obstacle = "this rank's part is not resident"
        if record:
            settings = first_difference(self._recipe.settings, record["settings"])
            obstacle = record["obstacle"] or settings
        if self._ranks.all(not obstacle) and record and dataset is not None:
            try:
                loaded = LoadedWithDummies(self._recipe)
                obstacle = loaded.difference_from(record)
            except Exception as error:
                obstacle = f"a load with dummy weights fails with {error!r}"
            if self._ranks.all(not obstacle):
                loaded.complete(dataset, record)
                model, seconds = loaded.model, time.monotonic() - loaded.constructed_at
                del loaded
                torch.cuda.empty_cache()
                self._log.info(
                    "Resident mapped %s in %.3f seconds, and read no large weight.",
                    _describe(dataset),
                    seconds,
                )
                return model
        self._log.warning(
            "Resident has these weights, but this engine reads the checkpoint too, because %s.",
            obstacle or "another rank must",
        )
        return None

    def _load_and_compare(self) -> tuple[torch.nn.Module, resident.Dataset]:
        """Engines whose bytes differ under one key, as with other kernels, get a variant each."""
        loaded = self._read_checkpoint()
        for variant in itertools.count():
            dataset = self._get_or_create(variant, lambda: self._arrays_of(loaded))
            if loaded.is_stored_in(dataset):
                break
            self._log.warning("This engine's weights differ from those of %r.", dataset.name)
        return self._bind(loaded, dataset)

    def _read_checkpoint(self) -> LoadedFromCheckpoint:
        gc.collect()  # A load with dummies may have left a model.
        sizes = [size for name, size, *_ in self._files if name.endswith(_WEIGHT_FILES)]
        self._try_to_free(sum(sizes) // self._source.parts)
        self._loaded = LoadedFromCheckpoint(self._recipe)
        if _describe_files(self._source.folder) != self._files:
            raise RuntimeError(
                f"the files in {self._source.folder} changed while they were being read. Start the"
                " engine when they are completely written."
            )
        return self._loaded

    def _arrays_of(self, loaded: LoadedFromCheckpoint) -> dict[str, torch.Tensor]:
        if not self._try_to_free(loaded.shared_bytes + _CONTEXT_BYTES):
            self._log.info("The GPU cannot hold the weights twice, so they go through host memory.")
            loaded.move_weights(lambda _, own: own.cpu())
            torch.cuda.empty_cache()
        self._has_stored = True
        return loaded.arrays()

    def _bind(
        self, loaded: LoadedFromCheckpoint, dataset: resident.Dataset
    ) -> tuple[torch.nn.Module, resident.Dataset]:
        loaded.move_weights(lambda name, _: torch.from_dlpack(dataset[name]))
        gc.collect()
        torch.cuda.empty_cache()
        if self._has_stored:
            self._log.info("Resident stored %s.", _describe(dataset))
        else:
            self._log.info("Resident mapped %s, after comparing every byte.", _describe(dataset))
        if loaded.obstacle:
            self._log.warning(
                "Every engine must read this checkpoint, and keeps %.2f GiB more for itself,"
                " because %s.",
                loaded.immovable_bytes / 2**30,
                loaded.obstacle,
            )
        return loaded.model, dataset

    def _try_to_free(self, nbytes: int) -> bool:
        if self._recipe.device.type == "cpu":
            return True
        torch.cuda.empty_cache()
        with contextlib.suppress(MemoryError):
            resident.reclaim(nbytes, device=self._recipe.device, priority=self._options.priority)
            return True
        return False

    def _get_or_create(self, variant: int, build: Callable[[], object]) -> resident.Dataset:
        device = self._recipe.device
        architecture = torch.cuda.get_device_capability(device) if device.type == "cuda" else None
        parts = _RECORD_FORMAT, variant, self._files, self._source.key, architecture
        key = json.dumps([*parts, torch.__version__], sort_keys=True, default=str)
        hints = self._options.hints()
        return resident.get_or_create(
            self._name, build, key, device=device, hints=hints, labels=_labels_of(self._source)
        )


def _labels_of(source: Source) -> dict[str, str]:
    """A folder in a Hugging Face cache is models--OWNER--NAME/snapshots/COMMIT."""
    labels = {"model": source.folder}
    if cached := re.search(r"/models--([^/]+)/snapshots/([^/]+)", source.folder):
        labels = {"model": cached[1].replace("--", "/"), "revision": cached[2]}
    return labels | {f"setting {name}": str(value) for name, value in source.key.items()}


def _describe(dataset: resident.Dataset) -> str:
    return f"{dataset.nbytes / 2**30:.2f} GiB of weights as {dataset.name!r}"


def _describe_files(folder: str) -> list[tuple[str, int, int, int, int]]:
    """Identifies a checkpoint's files in the same way in every container that mounts them."""
    files = []
    for path in sorted(Path(folder).rglob("*")):
        if (
            path.name.endswith(_WEIGHT_FILES) or _OTHER_FILES.fullmatch(path.name)
        ) and path.is_file():
            status = path.stat()
            times = status.st_mtime_ns, status.st_ctime_ns
            files.append((str(path.relative_to(folder)), status.st_size, status.st_ino, *times))
    return files
