"""Makes torch report the memory of a GPU that is only a count."""

import types

import torch

TOTAL = 10 << 30

# An engine's load and its profiling run add their growth to what is used.
gpu = types.SimpleNamespace(used=0, growth_in_load=0, growth_in_profile=0)

torch.cuda.mem_get_info = torch.accelerator.get_memory_info = lambda *_: (TOTAL - gpu.used, TOTAL)
torch.cuda.memory_reserved = torch.accelerator.memory_reserved = lambda *_: 0
torch.accelerator.memory_stats = lambda *_: {}
for _name in "empty_cache", "reset_peak_memory_stats", "synchronize":
    setattr(torch.accelerator, _name, lambda *_: None)
