"""Checkpoints with random weights, as serving engines read them."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

# The width, the MLP's width, the layers, the heads, the KV heads and the vocabulary.
SHAPES = {
    "tiny": (512, 1024, 2, 8, 4, 1024),
    "small": (1024, 2048, 4, 8, 4, 8192),
    "8B": (4096, 14336, 32, 32, 8, 128256),
}
GROUP = 128


def llama(folder, shape, *, seed=0, dtype=torch.bfloat16, experts=0, awq=False, device="cpu"):
    """With `experts` it is a Mixtral. Each layer has a file."""
    width, inner, layers, heads, kv_heads, vocabulary = SHAPES[shape]
    folder = Path(folder)
    folder.mkdir()
    generator = torch.Generator(device).manual_seed(seed)

    def normal(*size, scale=1.0):
        return (torch.randn(size, generator=generator, device=device) * scale).to(dtype).cpu()

    def packed(*size):
        bounds = -(1 << 31), 1 << 31
        return torch.randint(*bounds, size, generator=generator, device=device).int().cpu()

    def linear(name, outputs, inputs, awq=awq):
        if not awq:
            return {f"{name}.weight": normal(outputs, inputs, scale=inputs**-0.5)}
        return {
            f"{name}.qweight": packed(inputs, outputs // 8),
            f"{name}.qzeros": packed(inputs // GROUP, outputs // 8),
            f"{name}.scales": normal(inputs // GROUP, outputs, scale=inputs**-0.5 / 6).abs(),
        }

    def norm(name):
        return {f"{name}.weight": 1 + normal(width, scale=0.1)}

    def mlp(prefix, gate, up, down):
        tensors = linear(f"{prefix}.{gate}", inner, width) | linear(f"{prefix}.{up}", inner, width)
        return tensors | linear(f"{prefix}.{down}", width, inner)

    for index in range(layers):
        layer = f"model.layers.{index}"
        tensors = norm(f"{layer}.input_layernorm") | norm(f"{layer}.post_attention_layernorm")
        for name, count in {"q": heads, "k": kv_heads, "v": kv_heads, "o": heads}.items():
            tensors |= linear(f"{layer}.self_attn.{name}_proj", width // heads * count, width)
        for expert in range(experts):
            tensors |= mlp(f"{layer}.block_sparse_moe.experts.{expert}", "w1", "w3", "w2")
        if experts:
            tensors |= linear(f"{layer}.block_sparse_moe.gate", experts, width)
        else:
            tensors |= mlp(f"{layer}.mlp", "gate_proj", "up_proj", "down_proj")
        save_file(tensors, folder / f"model-{index:02}.safetensors")
    ends = {"model.embed_tokens.weight": normal(vocabulary, width)} | norm("model.norm")
    save_file(ends | linear("lm_head", vocabulary, width, False), folder / "model-ends.safetensors")

    config = {
        "architectures": ["MixtralForCausalLM" if experts else "LlamaForCausalLM"],
        "model_type": "mixtral" if experts else "llama",
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 2048,
        "tie_word_embeddings": False,
        "dtype": str(dtype).removeprefix("torch."),
    }
    if experts:
        config |= {"num_local_experts": experts, "num_experts_per_tok": 2}
    if awq:
        quantization = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "zero_point": True}
        config["quantization_config"] = quantization | {"version": "gemm"}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def lora(folder, shape, rank=8):
    """An adapter for the query projections."""
    width, _, layers, *_ = SHAPES[shape]
    folder = Path(folder)
    folder.mkdir()
    generator = torch.Generator().manual_seed(0)
    tensors = {
        f"base_model.model.model.layers.{index}.self_attn.q_proj.lora_{half}.weight": (
            torch.randn(size, generator=generator) / size[1] ** 0.5
        )
        for index in range(layers)
        for half, size in {"A": (rank, width), "B": (width, rank)}.items()
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return str(folder)
