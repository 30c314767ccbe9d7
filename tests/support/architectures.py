"""Compares Resident with plain transformers over tiny models of its architectures.

    python3 architectures.py DEVICE COUNT SEED [MODEL_TYPE...]

It prints a line of JSON for each architecture. Every load runs in a process of its own, forked from
one that has imported the libraries and has never constructed a model.
"""

import concurrent.futures
import contextlib
import copy
import hashlib
import inspect
import itertools
import json
import multiprocessing
import os
import random
import runpy
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers
import transformers.modeling_utils
from torch.nn.modules.module import register_module_module_registration_hook
from transformers.models.auto import modeling_auto

import resident.torch
from resident.torch._memory import memory_of

LARGEST = 30_000_000  # Parameters.

_SIZES = {
    32: """hidden_size d_model n_embd dim embed_dim embedding_size intermediate_size d_ff ffn_dim
        encoder_ffn_dim decoder_ffn_dim moe_intermediate_size n_inner hidden_dim emb_dim
        word_embed_proj_dim projection_dim shared_expert_intermediate_size ffn_hidden_size
        attention_hidden_size lru_width d_inner mlp_dim true_hidden_size pooler_hidden_size""",
    16: "head_dim d_kv d_head kv_channels attention_head_dim kv_lora_rank q_lora_rank",
    2: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers
        num_decoder_layers num_encoder_layers num_attention_heads n_head n_heads num_heads
        num_key_value_heads encoder_attention_heads decoder_attention_heads num_experts_per_tok""",
    4: "num_experts num_local_experts n_routed_experts",
    1: "n_group topk_group first_k_dense_replace",
}
SMALL = {name: size for size, names in _SIZES.items() for name in names.split()}

AUTO_CLASSES = {
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "AutoModel": modeling_auto.MODEL_MAPPING_NAMES,
}


# Sizes that depend on each other in other ways, for the architectures that the first do not suit.
OTHER = SMALL | {"rotary_dim": 8, "qk_rope_head_dim": 16, "qk_nope_head_dim": 16, "v_head_dim": 16}
OTHER |= {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_n_groups": 1, "n_groups": 1, "depth": 2}
SHALLOW = {name: size for name, size in SMALL.items() if "layer" in name or "expert" in name}
SHALLOW |= {"intermediate_size": 32, "vocab_size": 1024, "pad_token_id": 0}


def shrink(settings, sizes):
    """Takes a configuration as a dict."""
    layers = settings.get("num_hidden_layers")
    small = {}
    for name, value in settings.items():
        if isinstance(value, dict) and name.endswith(("config", "encoder", "decoder")):
            small[name] = shrink(value, sizes)
        elif type(value) is int and name in sizes:
            small[name] = min(value, sizes[name])
        elif isinstance(value, list) and len(value) == layers and layers > 2:
            small[name] = [value[0], value[-1]]
        else:
            small[name] = value
    return small


def inputs_for(model):
    config, accepted = model.config, inspect.signature(model.forward).parameters
    vision = getattr(config, "vision_config", None) or config
    size = getattr(vision, "image_size", None) or 64
    size = [size, size] if isinstance(size, int) else list(size)[-2:]
    channels, frames = getattr(vision, "num_channels", 3), getattr(vision, "num_frames", None)
    bins, steps = getattr(config, "num_mel_bins", 80), getattr(config, "max_source_positions", 50)
    shapes = {
        "pixel_values": [1, *[frames] * bool(frames), channels, *size],
        "input_values": [1, 4000],
        "input_features": [1, bins, 2 * steps],
    }
    noise = torch.Generator().manual_seed(0)
    given = {
        name: torch.randn(shapes[name], generator=noise) for name in shapes if name in accepted
    }
    if "input_ids" in accepted:
        given["input_ids"] = torch.arange(5, 13)[None]
    if "decoder_input_ids" in accepted:
        given["decoder_input_ids"] = torch.arange(5, 8)[None]
    text = {name: ids for name, ids in given.items() if name.endswith("input_ids")}
    return [given, text]


def digest(value):
    if isinstance(value, torch.Tensor):
        flat = value.detach().cpu().contiguous().view(-1).double()
        return f"{value.dtype}{list(value.shape)}{hashlib.sha256(flat.numpy()).hexdigest()[:16]}"
    if isinstance(value, dict):
        return {name: digest(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [digest(part) for part in value]
    return type(value).__name__


def forward(model, device):
    for inputs in inputs_for(model):
        given = {name: value.to(device) for name, value in inputs.items()}
        with contextlib.suppress(Exception):
            return digest(model(**given, output_hidden_states=True, output_attentions=True))
    return None


def behaviour(model, device):
    """All that a program can see of a model. An error is a result like any other."""
    seen = {"random": digest(torch.rand(1)), "modes": [part.training for part in model.modules()]}
    calls = []
    model.register_forward_hook(lambda *_: calls.append(1))

    def generate():
        ids = torch.arange(5, 13, device=device)[None]
        return model.generate(ids, max_new_tokens=3, do_sample=False).tolist()

    def save():
        with tempfile.TemporaryDirectory() as directory:
            model.save_pretrained(directory)
            files = sorted(Path(directory).iterdir())
            return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}

    steps = {"forward": lambda: forward(model, device), "generate": generate, "save": save}
    for name, step in steps.items():
        try:
            with torch.no_grad():
                seen[name] = step()
        except Exception as error:
            seen[name] = type(error).__name__
    return seen | {"hooks": len(calls), "config": model.config.to_json_string()}


def make(model_type, directory):
    """Saves a tiny model, and returns the name of its class. None if there is no such."""
    classes = [name for name, types in AUTO_CLASSES.items() if model_type in types]
    for sizes, name in itertools.product((SMALL, OTHER, SHALLOW), classes):
        with contextlib.suppress(Exception):
            whole = transformers.AutoConfig.for_model(model_type)
            config = type(whole).from_dict(shrink(whole.to_dict(), sizes))
            auto = getattr(transformers, name)
            with torch.device("meta"):
                assert auto.from_config(copy.deepcopy(config)).num_parameters() < LARGEST
            torch.manual_seed(0)
            auto.from_config(config).to(torch.bfloat16).save_pretrained(f"{directory}/bfloat16")
            auto.from_config(config).save_pretrained(f"{directory}/float32")
            model = auto.from_pretrained(f"{directory}/float32", attn_implementation="eager")
            with torch.no_grad():
                assert forward(model, "cpu")
            return name
    return None


def observe(way, auto, path, device):
    """Loads a model in one way, and returns its behaviour and how it was loaded."""
    cls = getattr(transformers, auto)
    dtype = "torch_dtype" if transformers.__version__.startswith("4.") else "dtype"
    options = {dtype: torch.float32, "attn_implementation": "eager"}
    on_gpu = {} if device == "cpu" else {"device_map": device}
    if way == "another container":
        os.environ["XDG_STATE_HOME"] = f"{path}.state"
    if way.startswith("run"):  # As its sitecustomize does, but the frameworks are imported already.
        hooks = runpy.run_path(Path(resident.__file__).with_name("_import_hooks.py"))
        base = transformers.PreTrainedModel
        wrapped = hooks["_wrap"](base.from_pretrained.__func__, "load_transformers")
        base.from_pretrained = classmethod(wrapped)

    constructed = []
    register_module_module_registration_hook(lambda *_: constructed.append(True))
    torch.manual_seed(1)
    if way in ("plain", "run"):
        model = cls.from_pretrained(path, **options, **on_gpu)
    elif way in ("plain, moved", "run, moved"):
        model = cls.from_pretrained(path, **options).to(device)
    elif way == "plain, frozen":
        # A CPU's last bits depend on the weights' alignment, which in a mapped file is any.
        model = cls.from_pretrained(path, **options).to(device).requires_grad_(False)
        for weight in model.parameters():
            weight.data = weight.data.clone()
        if transformers.__version__.startswith("4.50."):
            # It draws some weights only to discard them, unless it has a device map.
            torch.manual_seed(1)
            with contextlib.suppress(Exception):
                cls.from_pretrained(path, **options, device_map="cpu")
    else:
        model = resident.torch.from_pretrained(cls, path, device=device, **options)
    weights = list(model.parameters())
    shared = sum(each.nbytes for each in weights if memory_of(each)) / sum(
        w.nbytes for w in weights
    )
    how = {"shared": shared, "constructed": bool(constructed)}
    return behaviour(model, device), how


def _serve(sender, function, arguments):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    try:
        sender.send(function(*arguments))
    except Exception as error:
        sender.send(({"error": repr(error)}, {}))


def in_new_process(function, *arguments):
    receiver, sender = CONTEXT.Pipe(duplex=False)
    process = CONTEXT.Process(target=_serve, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(120) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def compare(model_type, device):
    """The weights are the checkpoint's own when it is float32, and are converted otherwise."""
    ways = {"plain, frozen": ["first", "later", "another container"], "plain": ["run", "run"]}
    if device != "cpu":
        ways["plain, moved"] = ["run, moved"]
    differences, least_shared, is_pickled = [], 1, True
    with tempfile.TemporaryDirectory() as directory:
        if not (auto := in_new_process(make, model_type, directory)):
            return {"type": model_type, "runs": False}
        for stored in ("float32", "bfloat16"):
            arguments = auto, f"{directory}/{stored}", device
            for reference, others in ways.items():
                expected, _ = in_new_process(observe, reference, *arguments) or ({}, {})
                if not expected.get("forward"):
                    return {"type": model_type, "runs": False}
                for way in others:
                    seen, how = in_new_process(observe, way, *arguments) or ({"error": "died"}, {})
                    least_shared = min(least_shared, how.get("shared", 0))
                    is_pickled &= way != "later" or how.get("constructed") is False
                    if wrong := [name for name in expected if seen.get(name) != expected[name]]:
                        differences.append(f"{stored}, {way}: {seen.get('error', wrong)}")
    found = {"differences": differences, "shared": least_shared, "pickled": is_pickled}
    return {"type": model_type, "runs": True} | found


CONTEXT = multiprocessing.get_context("forkserver")


def main(device, count, seed, *named):
    """The named types, and then others in a random order until `count` of those have run."""
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Some models print as they are imported.
    CONTEXT.set_forkserver_preload(["architectures", "accelerate", "transformers.generation.utils"])
    others = sorted({name for types in AUTO_CLASSES.values() for name in types} - {*named})
    random.Random(int(seed)).shuffle(others)
    wanted, batch = int(count), list(named)
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        while batch := [*batch, *others[:wanted]]:
            del others[:wanted]
            for result in pool.map(lambda name: compare(name, device), batch):
                wanted -= result["runs"] and result["type"] not in named
                print(json.dumps(result), file=results, flush=True)
            batch = []


if __name__ == "__main__":
    import architectures

    architectures.main(*sys.argv[1:])
