"""Modules for the tests of resident.torch, in a file so that they can be pickled."""

import os
import types
import warnings

import torch
from torch import nn

import resident
from addresses import is_shared

warnings.simplefilter("error", resident.torch.PrivateLoadWarning)


class Net(nn.Module):
    """It has each kind of tensor that needs care."""

    def __init__(self, width=128):
        super().__init__()
        self.embed = nn.Embedding(300, width)
        self.norm = nn.BatchNorm1d(width)
        self.head = nn.Linear(width, 300, bias=False)
        self.head.weight = self.embed.weight
        self.conv = nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last)
        fused = torch.randn(3 * width, width)
        self.fused, self.part = nn.Parameter(fused), nn.Parameter(fused[width:, 1::2].t())
        self.nothing = nn.Parameter(torch.empty(0, 3))
        self.register_buffer("table", torch.randn(300, width), persistent=False)
        self.register_buffer("queue", torch.randn(300, width))
        self.register_buffer("cache", torch.zeros(300, width))
        self.register_buffer("calls", torch.tensor(0))
        self.register_buffer("wide", torch.randn(width).expand(7, width), persistent=False)
        self.scales = [torch.tensor(2.0)]

    def forward(self, ids):
        hidden = self.norm(self.embed(ids) + self.table[ids]) * self.scales[0]
        self.calls += 1
        self.queue[0].copy_(hidden[0].detach())
        torch.add(self.cache, 1, out=self.cache)
        return self.head(hidden).sum(1) + (hidden @ self.fused.t())[:, 0] + self.part.sum()


def note_build():
    with open("builds", "a") as file:
        print(os.getpid(), file=file)


def build(width=128, seed=0):
    note_build()
    torch.manual_seed(seed)
    return Net(width).eval()


def build_unpicklable():
    module = build()
    module.activation = lambda x: x
    return module


def _to_probabilities(module, inputs, output):
    return output.softmax(-1)


def build_with_hooks():
    layer = nn.Linear(4, 3)
    layer.register_forward_hook(_to_probabilities)
    return layer


def forward(self, x):
    return -x


def build_with_own_forward():
    note_build()
    layer = nn.Linear(4, 3)
    layer.forward = types.MethodType(forward, layer)
    return layer


FACTORS = {}


class Registered(nn.Linear):
    """Its constructor leaves in the process something that its forward pass needs."""

    def __init__(self):
        super().__init__(4, 2)
        FACTORS["registered"] = 3

    def forward(self, x):
        return super().forward(x) * FACTORS.get("registered", 1)


def build_with_patch():
    nn.Tanh.forward = lambda self, x: -x
    return nn.Sequential(nn.Linear(4, 2), nn.Tanh())


def build_with_setting():
    torch.backends.cudnn.benchmark = True
    return nn.Linear(4, 2)


def build_with_gradient_hook():
    layer = nn.Linear(4, 2)
    layer.bias.register_hook(torch.neg)
    return layer


class Packed(nn.Parameter):
    """As in bitsandbytes: a parameter's subclass, with more tensors in an object of its own."""


class PackingState:
    __slots__ = ("scale",)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = Packed(torch.randn(4, 4), requires_grad=False)
        self.weight.state = PackingState()
        self.weight.state.scale = torch.rand(())

    def forward(self, x):
        return self.weight @ x * self.weight.state.scale


def device_of(module):
    return next(module.parameters()).device


def answer(module):
    return module(torch.arange(4, device=device_of(module))).tolist()


def keep(module, kept=[]):  # noqa: B006
    kept.append(module)
    return answer(module)


def all_tensors(module):
    return dict([*module.named_parameters(), *module.named_buffers()])


def private_names(module):
    """Those of its tensors that lie outside Resident's mappings."""
    return [
        name
        for name, tensor in all_tensors(module).items()
        if tensor.numel() and not is_shared(tensor)
    ]
