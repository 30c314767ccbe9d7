"""Real models from the Hugging Face Hub, each with an input."""

import copy
import hashlib
import os
import shutil
from pathlib import Path

import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def _text(**more):
    return {"input_ids": torch.arange(100, 108)[None], **more}


def _noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


START = torch.tensor([[1, 2]])

MODELS = {
    "openai-community/gpt2": ("AutoModelForCausalLM", _text()),
    "google-bert/bert-base-uncased": ("AutoModelForMaskedLM", _text()),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", _text(decoder_input_ids=START)),
    "openai/whisper-tiny": (
        "WhisperForConditionalGeneration",
        {"input_features": _noise(1, 80, 3000), "decoder_input_ids": START},
    ),
    "google/vit-base-patch16-224": (
        "AutoModelForImageClassification",
        {"pixel_values": _noise(1, 3, 224, 224)},
    ),
    "microsoft/resnet-50": (
        "AutoModelForImageClassification",
        {"pixel_values": _noise(1, 3, 224, 224)},
    ),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("AutoModelForCausalLM", _text()),
}


def class_of(name):
    return getattr(transformers, MODELS[name][0])


def plain(cls, name, device):
    """With its weights in memory of its own, as on a GPU.

    On the CPU transformers leaves them in the mapped file, at addresses that may be misaligned,
    and the last bits of a matrix product depend on that.
    """
    return copy.deepcopy(cls.from_pretrained(name)).to(device)


def outputs(model, inputs=None):
    """A digest of the logits, and any tokens that it generates."""
    inputs = {key: value.to(model.device) for key, value in (inputs or _text()).items()}
    with torch.no_grad():
        logits = model(**inputs).logits.float().cpu().numpy()
    inputs.pop("decoder_input_ids", None)
    tokens = (
        model.generate(**inputs, max_new_tokens=3, do_sample=False).tolist()
        if model.can_generate()
        else []
    )
    return hashlib.sha256(logits.tobytes()).hexdigest(), tokens


def save_experts(path, seed=0):
    """Its checkpoint has a tensor for each expert, which transformers stacks when it loads them."""
    torch.manual_seed(seed)
    config = transformers.MixtralConfig(
        vocab_size=512,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_local_experts=4,
    )
    transformers.AutoModelForCausalLM.from_config(config).to(torch.bfloat16).save_pretrained(path)


def save_llama(path, **options):
    """It has 3 MiB of float32 weights."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(vocab_size=512, num_attention_heads=4, **sizes)
    model = transformers.LlamaForCausalLM(config)
    model.generation_config.update(do_sample=True, top_k=7)
    shutil.rmtree(path, ignore_errors=True)
    model.save_pretrained(path, **options)


def save_encoder(path):
    """A BERT with its tokenizer, and in `path`/sentences a SentenceTransformer made of it."""
    from sentence_transformers import SentenceTransformer, models

    torch.manual_seed(0)
    os.makedirs(path)
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] a cat dog purrs barks"
    Path(path, "vocab.txt").write_text("\n".join(words.split()))
    transformers.BertTokenizerFast.from_pretrained(path).save_pretrained(path)
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2}
    config = transformers.BertConfig(vocab_size=4096, num_attention_heads=4, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(path)
    layers = [models.Transformer(path), models.Pooling(128), models.Dense(128, 64)]
    SentenceTransformer(modules=layers).save(f"{path}/sentences", create_model_card=False)


def save_diffusion(path):
    """A Stable Diffusion pipeline with a text encoder, a U-Net and an autoencoder."""
    import diffusers

    torch.manual_seed(0)
    blocks = {"block_out_channels": (32, 64), "layers_per_block": 1}
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=32,
        **blocks,
    )
    vae = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        **blocks,
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    text = transformers.CLIPTextModel(transformers.CLIPTextConfig(num_attention_heads=4, **sizes))
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    parts = vae, text, None, unet, scheduler, None, None
    diffusers.StableDiffusionPipeline(*parts, requires_safety_checker=False).save_pretrained(path)


def draw(pipeline):
    """A digest of the image that it makes."""
    pipeline.set_progress_bar_config(disable=True)
    with torch.no_grad():
        prompt = pipeline.text_encoder(torch.arange(8, device=pipeline.device)[None])[0]
    options = {"num_inference_steps": 2, "guidance_scale": 1, "output_type": "np"}
    images = pipeline(prompt_embeds=prompt, generator=torch.manual_seed(0), **options).images
    assert images.std() > 0
    return hashlib.sha256(images.tobytes()).hexdigest()


def private_memory():
    """In bytes: what torch has of the GPU, or else what this process alone has of the host."""
    if torch.cuda.is_available():
        return torch.cuda.memory_reserved()
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("RssAnon"))
