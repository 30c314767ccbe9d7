"""One copy of a read-only dataset on a GPU, shared by every process that opens it.

    import resident

    weights = resident.open("model.safetensors").torch()

Importing this package does not touch CUDA, so it is safe before a fork.
"""

from resident import _native
from resident._dataset import Dataset
from resident._open import open
from resident._tensor import Tensor

__all__ = ["Dataset", "Tensor", "open"]
__version__ = _native.library_release()
