"""One copy of a read-only dataset on a GPU, shared by every process that opens it.

    import resident

    weights = resident.open("model.safetensors").torch()
    table = resident.get_or_create("table", build)
    model = resident.torch.share("detector", build_model)

Importing this package does not touch CUDA, so it is safe before a fork.
"""

import importlib
from typing import TYPE_CHECKING

from resident import _native
from resident._create import get_or_create, publish
from resident._dataset import Dataset
from resident._early import EarlyDataset, open_early
from resident._hints import Hints
from resident._inspect import DatasetInfo, ReaderInfo, ReplicaInfo, describe, list_datasets
from resident._open import open, prefetch, reclaim, remove
from resident._table import Table, open_table
from resident._tensor import Tensor
from resident._warnings import RawBytesWarning, UntrackedInputWarning

__all__ = [
    "Dataset",
    "DatasetInfo",
    "EarlyDataset",
    "Hints",
    "RawBytesWarning",
    "ReaderInfo",
    "ReplicaInfo",
    "Table",
    "Tensor",
    "UntrackedInputWarning",
    "describe",
    "get_or_create",
    "list_datasets",
    "open",
    "open_early",
    "open_table",
    "prefetch",
    "publish",
    "reclaim",
    "remove",
]
__version__ = _native.library_release()

if TYPE_CHECKING:
    from resident import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name == "torch":  # Imported lazily, because torch is slow to import and may be absent.
            return importlib.import_module("resident.torch")
        raise AttributeError(f"module 'resident' has no attribute {name!r}")
