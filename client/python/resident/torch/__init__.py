"""torch models whose weights every process on the GPU shares.

model = resident.torch.from_pretrained(AutoModelForCausalLM, "openai-community/gpt2")
model = resident.torch.share("detector", build_model)
"""

from resident._warnings import PrivateLoadWarning, PrivateTensorWarning
from resident.torch._early import load_early
from resident.torch._pretrained import from_pretrained
from resident.torch._share import share
from resident.torch._suspension import resume, resumed, suspend

__all__ = [
    "PrivateLoadWarning",
    "PrivateTensorWarning",
    "from_pretrained",
    "load_early",
    "resume",
    "resumed",
    "share",
    "suspend",
]
