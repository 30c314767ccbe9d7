"""torch modules whose weights every process on the GPU shares.

model = resident.torch.from_pretrained(AutoModelForCausalLM, "openai-community/gpt2")
model = resident.torch.share("detector", build_model)
"""

from resident.torch._early import load_early
from resident.torch._pretrained import from_pretrained
from resident.torch._share import PrivateLoadWarning, share

__all__ = ["PrivateLoadWarning", "from_pretrained", "load_early", "share"]
