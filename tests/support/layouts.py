"""Checkpoints as transformers and diffusers save them, and as people then change them."""

import hashlib
import json
from pathlib import Path

import diffusers
import torch
import transformers
from safetensors.torch import save_file

WEIGHT = "model.layers.0.mlp.up_proj.weight"
SHARDED = {"max_shard_size": "12KB"}


def llama():
    """Each call gives other weights."""
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    return transformers.LlamaForCausalLM(config)


def unet():
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    return diffusers.UNet2DModel(
        block_out_channels=[8], norm_num_groups=2, layers_per_block=1, **blocks
    )


def saved(make=llama, **options):
    return lambda path: make().save_pretrained(path, **options)


def file(name):
    return lambda path: save_file({"v_head.weight": torch.ones(1, 16)}, path / name)


def pickled(path):
    model = llama()
    model.config.save_pretrained(path)
    torch.save(model.state_dict(), path / "pytorch_model.bin")


def removed(pattern):
    return lambda path: [found.unlink() for found in path.glob(pattern)]


def edited(name, change):
    def edit(path):
        document = json.loads((path / name).read_text())
        change(document)
        (path / name).write_text(json.dumps(document))

    return edit


def overlay(shard):
    def add(path):
        save_file({WEIGHT: torch.full((32, 16), 7.0)}, path / shard, {"format": "pt"})
        edited("model.safetensors.index.json", lambda i: i["weight_map"].update({WEIGHT: shard}))(
            path
        )

    return add


def named_in_config(path):
    save_file(llama().state_dict(), path / "chosen.safetensors", {"format": "pt"})
    edited("config.json", lambda c: c.update(transformers_weights="chosen.safetensors"))(path)


def with_former_index_name(path):
    (index,) = path.glob("*.index.fp16.json")
    index.rename(path / "diffusion_pytorch_model.safetensors.fp16.index.json")


def pipeline(path):
    diffusers.DDPMPipeline(unet(), diffusers.DDPMScheduler()).save_pretrained(path)


def load_llama(path, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(path, **options).state_dict()


def load_unet(path, **options):
    return diffusers.UNet2DModel.from_pretrained(path, **options).state_dict()


def as_variant(load):
    return lambda path: load(path, variant="fp16")


FP16 = {"variant": "fp16"}

# The framework's way to load each layout, if the result is compared, and the steps that write it.
LAYOUTS = {
    "plain": (load_llama, saved()),
    "sharded": (load_llama, saved(**SHARDED)),
    "side files": (
        load_llama,
        saved(**SHARDED),
        file("a.safetensors"),
        file("consolidated.safetensors"),
    ),
    "single file and shards": (
        load_llama,
        saved(**SHARDED),
        lambda path: save_file(llama().state_dict(), path / "model.safetensors", {"format": "pt"}),
    ),
    "pickle and safetensors": (load_llama, saved(), pickled),
    "plain and variant": (load_llama, saved(**FP16), saved()),
    "variant": (as_variant(load_llama), saved(**FP16), file("value_head.safetensors")),
    "sharded variant": (as_variant(load_llama), saved(**FP16, **SHARDED)),
    "overridden shard": (load_llama, saved(**SHARDED), overlay("model-patch.safetensors")),
    "named in the config": (load_llama, saved(), named_in_config),
    "unet": (load_unet, saved(unet), saved(unet, **FP16)),
    "unet and stray file": (load_unet, saved(unet), file("model.safetensors")),
    "sharded unet": (load_unet, saved(unet, **SHARDED)),
    "unet variant": (as_variant(load_unet), saved(unet, **FP16, **SHARDED)),
    "former index name": (
        as_variant(load_unet),
        saved(unet, **FP16, **SHARDED),
        with_former_index_name,
    ),
    "pickle and side file": (None, pickled, file("value_head.safetensors")),
    "pickle and variant": (None, saved(**FP16), pickled),
    "pickle and adapter": (None, pickled, file("adapter_model.safetensors")),
    "side file alone": (None, saved(), removed("*.safetensors"), file("value_head.safetensors")),
    "head alone": (None, saved(), removed("*.safetensors"), file("model_head.safetensors")),
    "pickle and upper case": (None, pickled, file("MODEL.SAFETENSORS")),
    "two variants": (None, saved(**FP16, **SHARDED), saved(variant="bf16")),
    "stale copy in a later shard": (None, saved(**SHARDED), overlay("a-patch.safetensors")),
    "shards without index": (
        None,
        saved(**SHARDED),
        removed("*.index.json"),
        file("a.safetensors"),
    ),
    "pipeline": (None, pipeline),
    "pipeline and single file": (None, pipeline, file("example-lora.safetensors")),
}


def write_all(root):
    """Returns each layout's path, and the digests of the tensors that its framework loads."""
    written = {}
    for name, (load, *steps) in LAYOUTS.items():
        path = Path(root, name)
        for step in steps:
            step(path)
        tensors = load(str(path)) if load else {}
        digests = {key: hashlib.sha256(value.numpy()).hexdigest() for key, value in tensors.items()}
        written[name] = str(path), digests
    return written
