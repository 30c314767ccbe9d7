"""Programs that know nothing of Resident, for `resident run`. The first argument chooses one.

Each prints its results as JSON. Beside them it notes which weights were private.
"""

import hashlib
import json
import os
import sys

import torch
import torch.nn.utils.prune

from addresses import is_shared

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
IDS = torch.arange(5, 21)[None]
PRIVATE = {}
KEPT = []  # So that the models are in memory together.


def note(label, module):
    """Notes the names of the parameters that are not in shared memory."""
    PRIVATE[label] = [name for name, weight in module.named_parameters() if not is_shared(weight)]


def digest(tensor):
    return hashlib.sha256(tensor.detach().double().cpu().numpy().tobytes()).hexdigest()[:16]


def load(**options):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained("small", **options)


def logits(model):
    return digest(model(IDS.to(model.device)).logits)


def conversions():
    ways = {
        "to": lambda: load().to(DEVICE),
        "device_map": lambda: load(device_map=DEVICE),
        "auto": lambda: load(device_map="auto"),
        "half": lambda: load().half().to(DEVICE),
        "half afterwards": lambda: load().to(DEVICE).half(),
        "both at once": lambda: load().to(DEVICE, torch.float16),
        "as it loads": lambda: load(torch_dtype=torch.float16, device_map={"": DEVICE}),
        "inside another": lambda: torch.nn.ModuleList([load()]).to(DEVICE).half()[0],
    }
    for label, way in ways.items():
        KEPT.append(model := way())
        note(label, model)
        yield label, logits(model), model.lm_head.weight.requires_grad, digest(torch.rand(1))


def train(model, step):
    for _ in range(3):
        loss = model(IDS.to(DEVICE), labels=IDS.to(DEVICE)).loss
        loss.backward()
        step()
        model.zero_grad()
        yield loss.item()


def training():
    import peft
    from transformers import AutoModelForSequenceClassification

    model = load(attention_dropout=0.1).to(DEVICE).train()
    note("train()", model)
    yield from train(model, torch.optim.AdamW(model.parameters(), lr=0.01).step)

    model = load().to(DEVICE)
    optimizer = torch.optim.AdamW(model.lm_head.parameters(), lr=0.01, fused=True)
    note("optimiser", model)
    yield from train(model, optimizer.step)

    def descend():
        with torch.no_grad():
            for weight in model.parameters():
                torch.sub(weight, weight.grad, alpha=0.1, out=weight)

    model = load(device_map=DEVICE)
    yield from train(model, descend)
    note("backward", model)

    model = peft.get_peft_model(load().to(DEVICE), peft.LoraConfig(target_modules=["q_proj"]))
    yield from train(model.train(), torch.optim.AdamW(model.parameters(), lr=0.01).step)
    note("adapter", model)
    yield logits(model.eval().merge_and_unload())

    model = AutoModelForSequenceClassification.from_pretrained("small", device_map=DEVICE)
    note("new head", model.model)
    yield logits(model)


def writes():
    statements = [
        "w.mul_(2)",
        "row = w[0]; w.data += 1; results.append(digest(row))",
        "view = torch.t(w); w.mul_(2); results.append(digest(view))",
        "flat = torch.flatten(w.data); model.lm_head.train(); flat.zero_()",
        "other = torch.from_dlpack(w.detach()); w.mul_(2); results.append(digest(other))",
        "torch.nn.init.eye_(w)",
        "torch.nn.functional.relu(w, inplace=True)",
        "torch._foreach_mul_([w], 3)",
        "model.load_state_dict({'lm_head.weight': -w}, strict=False)",
        "model.resize_token_embeddings(520, mean_resizing=False)",
        "torch.nn.utils.prune.l1_unstructured(model.lm_head, 'weight', 0.5); w.zero_()",
        "results.append(repr(model.state_dict()['lm_head.weight'])); w.neg_()",
    ]
    if DEVICE == "cpu":
        statements += ["torch.neg(w, out=w)", "w.detach().numpy()[0] = 1"]
    for statement in statements:
        model, results = load().to(DEVICE), []
        with torch.no_grad():
            names = {"torch": torch, "digest": digest, "results": results}
            exec(statement, names | {"model": model, "w": model.lm_head.weight})
        note(statement, model.model.layers)
        yield results, logits(model)


def diffusion():
    import diffusers

    from hub_models import draw

    pipeline = diffusers.DiffusionPipeline.from_pretrained("diffusion", tokenizer=None).to(DEVICE)
    yield draw(pipeline)
    pipeline.unet.to(memory_format=torch.channels_last)
    yield draw(pipeline)
    for name in ("unet", "vae", "text_encoder"):
        note(name, getattr(pipeline, name))


def vision():
    import timm

    model = timm.create_model("resnet10t", checkpoint_path="resnet.pth").eval().to(DEVICE)
    note("resnet", model)
    yield digest(model(torch.rand(1, 3, 64, 64).to(DEVICE))), digest(torch.rand(1))
    note("not loaded", timm.create_model("resnet10t").to(DEVICE).fc)


if __name__ == "__main__":
    torch.manual_seed(0)
    results = {name: list(globals()[name]()) for name in sys.argv[1:]}
    os.write(1, f"\n{json.dumps([results, PRIVATE])}\n".encode())
