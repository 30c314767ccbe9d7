"""An engine in small, which loads and post-processes a model in the ways that real ones do."""

import logging
import types
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from resident.engines._loaded import Recipe
from resident.engines._options import Options
from resident.engines._ranks import Ranks
from resident.engines._weights import SharedWeights, Source

WIDTH, DEPTH = 512, 3
OUTSIDE = {}  # State that cannot be reached from the model.


def save_checkpoint(folder, seed=0):
    generator = torch.Generator().manual_seed(seed)
    tensors = {}
    for index in range(DEPTH):
        tensors[f"layers.{index}.weight"] = torch.randn(WIDTH, WIDTH, generator=generator) / 20
        tensors[f"layers.{index}.gain"] = torch.rand((), generator=generator) + 1
    Path(folder).mkdir(exist_ok=True)
    safetensors.torch.save_file(tensors, Path(folder, "model.safetensors"))


class Plain:
    def process_weights_after_loading(self, layer):
        layer.factor = layer.gain.item()

    def weight_of(self, layer):
        return layer.weight


class Repacked(Plain):
    """It has another dtype, a scale from the weights, and a large workspace that it writes to."""

    def process_weights_after_loading(self, layer):
        super().process_weights_after_loading(layer)
        layer.scale = layer.weight.abs().amax(dim=0) / 127 + 1e-9
        packed = (layer.weight / layer.scale).round().to(torch.int8).t().contiguous().t()
        layer.weight = torch.nn.Parameter(packed, requires_grad=False)
        self.workspace = torch.empty(WIDTH, WIDTH, device=packed.device)

    def weight_of(self, layer):
        return torch.mul(layer.weight, layer.scale, out=self.workspace)


class InKernel(Plain):
    """The weight ends up as two views, in a plain object and in a closure."""

    def process_weights_after_loading(self, layer):
        super().process_weights_after_loading(layer)
        top, bottom = (layer.weight * 2).chunk(2)
        self.kernel = types.SimpleNamespace(top=[top], bottom=lambda: bottom)
        del layer.weight

    def weight_of(self, layer):
        return torch.cat([self.kernel.top[0], self.kernel.bottom()])


class WithNumber(Plain):
    def process_weights_after_loading(self, layer):
        layer.factor = layer.weight.max().item()


class WithBranch(Plain):
    def process_weights_after_loading(self, layer):
        layer.factor = 2.0
        if layer.weight.any():
            layer.bias = layer.weight[0].clone()

    def weight_of(self, layer):
        return layer.weight + getattr(layer, "bias", 0)


class Validating(Plain):
    def process_weights_after_loading(self, layer):
        super().process_weights_after_loading(layer)
        assert layer.weight.any(), "the weights are zero"


class WithCachedTable(WithNumber):
    """A load with dummies must not spoil the table for the real load that follows it."""

    def process_weights_after_loading(self, layer):
        super().process_weights_after_loading(layer)
        if "table" not in OUTSIDE:
            OUTSIDE["table"] = torch.eye(WIDTH, device=layer.weight.device)
        self.table = OUTSIDE["table"]

    def weight_of(self, layer):
        return layer.weight + self.table


class WithGlobal(Plain):
    def process_weights_after_loading(self, layer):
        super().process_weights_after_loading(layer)
        OUTSIDE[id(layer)] = layer.weight.sum(dim=0)

    def weight_of(self, layer):
        return layer.weight + OUTSIDE[id(layer)]


class WithGlobalView(Plain):
    def process_weights_after_loading(self, layer):
        super().process_weights_after_loading(layer)
        OUTSIDE[id(layer)] = layer.weight.data

    def weight_of(self, layer):
        return OUTSIDE[id(layer)]


class WithAddress(Plain):
    def process_weights_after_loading(self, layer):
        super().process_weights_after_loading(layer)
        self.table = torch.tensor([layer.weight[1].data_ptr()])

    def weight_of(self, layer):
        assert self.table[0] == layer.weight[1].data_ptr()
        return layer.weight


class WithOpaque(Plain):
    def process_weights_after_loading(self, layer):
        super().process_weights_after_loading(layer)
        self.handle = bytearray([int(layer.weight.argmax()) % 256])

    def weight_of(self, layer):
        return layer.weight * self.handle[0]


class Transposed(Plain):
    """It stands for a kernel that keeps the same shapes in another order."""

    def process_weights_after_loading(self, layer):
        super().process_weights_after_loading(layer)
        layer.weight.data = layer.weight.data.t().contiguous()

    def weight_of(self, layer):
        return layer.weight.t().contiguous()


class Layer(torch.nn.Module):
    def __init__(self, method, batch):
        super().__init__()
        self.quant_method = method
        method.batch = batch
        self.weight = torch.nn.Parameter(torch.empty(WIDTH, WIDTH), requires_grad=False)
        self.gain = torch.nn.Parameter(torch.empty(()), requires_grad=False)

    def forward(self, values):
        return torch.tanh(values @ self.quant_method.weight_of(self) * self.factor)


class Model(torch.nn.Module):
    """Its constructor makes a table whose size depends on a limit, and fills one parameter."""

    def __init__(self, method, batch):
        super().__init__()
        ramp = torch.linspace(-1, 1, WIDTH * WIDTH).view(WIDTH, WIDTH)
        self.fixed = torch.nn.Parameter(ramp, requires_grad=False)
        self.register_buffer("table", self.fixed.repeat(batch, 1).cos(), persistent=False)
        self.layers = torch.nn.Sequential(*(Layer(method(), batch) for _ in range(DEPTH)))

    def forward(self):
        self.table.copy_(self.table.clone())  # Engines restore their buffers when they wake.
        return self.layers(self.table[:2] + self.fixed[:2])

    def load_weights(self, weights, rank):
        for name, tensor in weights:
            self.get_parameter(name).data.copy_(tensor * (rank + 1))


class Engine(logging.Handler):
    """`loads` tells for each load whether it was given the checkpoint's large tensors."""

    def __init__(self, folder, method="Plain", *, shared=True, batch=1, settings=None, **options):
        super().__init__()
        self.folder, self.method, self.batch = folder, globals()[method], batch
        self.device = torch.empty(0, device="cuda" if torch.cuda.is_available() else "cpu").device
        self.messages, self.loads = [], []
        is_parallel = torch.distributed.is_initialized()
        self.rank = torch.distributed.get_rank() if is_parallel else 0
        self.ranks = Ranks([torch.distributed.group.WORLD] * is_parallel)
        if not shared:
            self.model = self._load(lambda _, weights: weights)
            return
        log = logging.Logger("toy")
        log.addHandler(self)
        self.weights = SharedWeights(Options.parse(options), log)
        source = Source(("toy model", torch.float32), folder, {"rank": self.rank})
        self.model = self.weights.load(
            source, Recipe(self._load, self.device, settings or {}), self.ranks
        )

    def emit(self, record):
        self.messages.append(record.getMessage())

    def answer(self):
        with torch.inference_mode():
            return self.model().flatten().tolist()

    def shared_tensors(self):
        """How many of the large tensors lie in Resident's memory."""
        (dataset,) = self.weights._datasets
        starts = {tensor.address for tensor in dataset.values()}
        layers = self.model.layers
        kernels = [getattr(layer.quant_method, "kernel", None) for layer in layers]
        tensors = [*self.model.parameters(), *(kernel.bottom() for kernel in kernels if kernel)]
        return sum(tensor.untyped_storage().data_ptr() in starts for tensor in tensors)

    def _load(self, intercept):
        with self.device:
            model = Model(self.method, self.batch)
        with safetensors.safe_open(Path(self.folder, "model.safetensors"), "pt") as file:
            checkpoint = ((name, file.get_tensor(name)) for name in file.offset_keys())
            weights = list(intercept(model, checkpoint))
            self.loads.append(all(tensor.any() for _, tensor in weights))
            model.load_weights(weights, self.rank)
        if torch.distributed.is_initialized():
            torch.distributed.barrier()  # It hangs unless every rank loads as often.
        for layer in model.layers:
            layer.quant_method.process_weights_after_loading(layer)
        self.weight_addresses = {each.data_ptr() for each in model.layers.parameters() if each.ndim}
        return model
