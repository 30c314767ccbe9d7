"""Quantised models and pipelines have one copy, and the outputs of a private one."""

import pytest

from harness import Reader, together

pytestmark = [pytest.mark.frameworks, pytest.mark.backends("host", "gpu")]

IMPORTS = """
    from torch_modules import *; from hub_models import *
    share, Causal = resident.torch.share, transformers.AutoModelForCausalLM
    warnings.simplefilter("error", resident.torch.PrivateTensorWarning)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    def aligned(module):
        for weight in module.parameters():
            if type(weight) is nn.Parameter:
                weight.data = weight.data.clone()
        return module.requires_grad_(False)"""

QUANTISED = {
    "torchao int8": """
        import torchao.quantization as ao
        options = dict(quantization_config=transformers.TorchAoConfig(ao.Int8WeightOnlyConfig()))
        parts = lambda w: [getattr(w, name) for name in w.__tensor_flatten__()[0]]""",
    "bitsandbytes NF4": """
        options = dict(quantization_config=transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True))
        parts = lambda w: [w, w.quant_state.absmax, w.quant_state.state2.absmax]""",
}


@pytest.fixture
def later(pair):
    """A process that has never constructed a model."""
    reader = Reader(pair.machine)
    reader.send(IMPORTS)
    yield reader
    reader.kill()


def weight_copies(pair):
    datasets = pair.server.call("ListDatasets").datasets
    used = (each for each in datasets if ".structure-" not in each.name)
    return [count for each in used if (count := each.replicas[0].lease_count)]


@pytest.mark.parametrize("kind", QUANTISED)
def test_a_quantised_model(pair, later, kind):
    pytest.importorskip(kind.split()[0])
    first, second = pair.readers
    first("save_llama('small')")
    later.receive()
    for reader in (first, second, later):
        reader(QUANTISED[kind])
        reader("""
            def build():
                note_build()
                return Causal.from_pretrained("small", device_map=device, **options)""")
    expected = second("outputs(aligned(build()))")
    for reader in (first, later):
        reader("net = share('quantised', build)")
        reader("other = resident.torch.from_pretrained(Causal, 'small', **options)")
        for model in ("net", "other"):
            shared = f"{{is_shared(t) for t in parts({model}.model.layers[1].mlp.up_proj.weight)}}"
            assert reader(f"list({shared}), outputs({model})") == [[True], expected]
    assert (pair.builds(), weight_copies(pair)) == (2, [2, 2])


def test_a_diffusers_pipeline(pair, later):
    pytest.importorskip("diffusers")
    first, second = pair.readers
    first("save_diffusion('diffusion')")
    later.receive()
    together(
        (first, second, later),
        """
        import diffusers
        def build():
            note_build()
            return diffusers.StableDiffusionPipeline.from_pretrained("diffusion", tokenizer=None)
        modules = lambda pipeline: (pipeline.unet, pipeline.vae, pipeline.text_encoder)""",
    )
    expected = second("own = build().to(device); [*map(aligned, modules(own))]; draw(own)")
    for reader in (first, later):
        reader("net = share('diffusion', build)")
        weights = "(w for module in modules(net) for w in module.parameters())"
        assert reader(f"all(map(is_shared, {weights})), draw(net)") == [True, expected]
    assert (pair.builds(), weight_copies(pair)) == (2, [2])


def test_a_transformers_pipeline(pair, later):
    first, second = pair.readers
    first("save_encoder('encoder')")
    later.receive()
    together(
        (first, second, later),
        """
        def build():
            note_build()
            return transformers.pipeline("text-classification", "encoder")
        def describe(pipeline):
            ids = torch.arange(4, device=pipeline.device)[None]
            states = pipeline.model(ids, output_hidden_states=True).hidden_states
            return pipeline("a cat purrs"), [state.sum().item() for state in states]""",
    )
    expected = second("own = build(); aligned(own.model); describe(own)")
    for reader in (first, later):
        reader("net = share('classifier', build)")
        assert reader("all(map(is_shared, net.model.parameters())), describe(net)") == [
            True,
            expected,
        ]
    assert (pair.builds(), weight_copies(pair)) == (2, [2])
