"""resident.torch.from_pretrained, and the examples that use real models."""

import http.client
import json
import socket

import pytest

from harness import HOME, MIB, RemoteError, together, wait_until
from hub_download import download

pytestmark = [pytest.mark.frameworks, pytest.mark.backends("host", "gpu")]

IMPORTS = """
    from torch_modules import *; from hub_models import *
    shared, Causal = resident.torch.from_pretrained, transformers.AutoModelForCausalLM
    def private_weights(model):
        return [name for name, weight in model.named_parameters() if not is_shared(weight)]"""

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def test_a_llama_whose_buffers_are_not_saved_runs_while_it_loads(pair):
    assert pair.first("""
        import accelerate
        sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
        config = transformers.LlamaConfig(vocab_size=100, num_attention_heads=4, **sizes)
        whole = Causal.from_config(config).eval()
        whole.save_pretrained("llama")
        with accelerate.init_empty_weights():
            net = Causal.from_config(config).eval()
        with resident.torch.load_early(net, "./llama"):
            ids = torch.arange(5, device=net.device)[None]
            logits = net(ids).logits
        torch.equal(logits, whole.to(net.device)(ids).logits)""")


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "openai-community/gpt2",
        "google-bert/bert-base-uncased",
        "google-t5/t5-small",
        "openai/whisper-tiny",
        "google/vit-base-patch16-224",
        "microsoft/resnet-50",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_a_real_model_gives_identical_outputs_in_both_processes(pair, name):
    first, second = pair.readers
    download(name)
    together(pair.readers, "cls, inputs = class_of(name), MODELS[name][1]", name=name)
    first("net = shared(cls, name)")
    expected = second("outputs(plain(cls, name, device), inputs)", device=first("str(net.device)"))

    grown = second("before = private_memory(); net = shared(cls, name); private_memory() - before")
    assert grown < 16 * MIB
    assert (
        together(pair.readers, "outputs(net, inputs), private_weights(net)") == [[expected, []]] * 2
    )
    assert len(pair.server.call("ListDatasets").datasets) == 1


@pytest.mark.hub
def test_a_sentence_transformer_needs_no_skeleton(pair):
    download(ENCODER)
    build = """
        from sentence_transformers import SentenceTransformer
        def build():
            note_build()
            return SentenceTransformer(name)"""
    together(pair.readers, build, name=ENCODER)
    together(pair.readers, "net = resident.torch.share('encoder', build)")
    assert pair.builds() == 1
    expected = pair.readers[1]("build().encode(['a text']).tolist()")
    results = together(pair.readers, "net.encode(['a text']).tolist(), private_weights(net)")
    assert results == [[expected, []]] * 2


@pytest.mark.hub
def test_a_revision_is_known_by_its_commit(pair):
    first, second = pair.readers
    name = "google-t5/t5-small"
    download(name)
    commit = first("net = shared(class_of(name), name); net.config._commit_hash", name=name)
    second("net = shared(class_of(name), name, revision=commit)", name=name, commit=commit)
    assert len(pair.server.call("ListDatasets").datasets) == 1


def test_experts_that_are_stacked_on_loading_are_shared(pair):
    first, second = pair.readers
    first("save_experts('experts'); net = shared(Causal, 'experts')")
    expected = first("outputs(plain(Causal, 'experts', net.device))")
    second("net = shared(Causal, './experts/', device_map='auto')")
    assert together(pair.readers, "outputs(net), private_weights(net)") == [[expected, []]] * 2
    assert second("net.model.layers[0].mlp.experts.gate_up_proj.shape") == [4, 512, 128]
    assert len(pair.server.call("ListDatasets").datasets) == 1


def test_whatever_changes_the_weights_changes_the_identity(pair):
    first, second = pair.readers
    before = first("save_experts('experts'); net = shared(Causal, 'experts'); outputs(net)")
    spellings = "{'dtype': 'float32'}, {'dtype': torch.float32}, {'torch_dtype': torch.float32}"
    second(f"net = [shared(Causal, 'experts', **options) for options in ({spellings})]")
    assert second("[str(each.dtype) for each in net]") == ["torch.float32"] * 3
    assert len(pair.server.call("ListDatasets").datasets) == 2

    assert second("len(shared(Causal, 'experts', num_hidden_layers=1).model.layers)") == 1
    assert second("type(shared(transformers.AutoModel, 'experts')).__name__") == "MixtralModel"
    assert second("save_experts('experts', seed=1); outputs(shared(Causal, 'experts'))") != before
    with pytest.raises(RemoteError, match=r"ValueError.*one device"):
        second("shared(Causal, 'experts', device_map={'model': 0, 'lm_head': 'cpu'})")


def test_another_container_needs_neither_the_pickle_nor_a_load(pair):
    first, second = pair.readers
    expected = first("save_experts('experts'); net = shared(Causal, 'experts'); outputs(net)")
    assert second("""
        from unittest import mock
        with mock.patch.dict(os.environ, XDG_STATE_HOME="other"):
            net = shared(Causal, 'experts')
        outputs(net), private_weights(net)""") == [expected, []]


def test_lora_trains_on_a_shared_base(pair):
    first, second = pair.readers
    first("save_experts('experts')")
    before = together(
        pair.readers, "net = shared(Causal, 'experts', dtype='float32'); outputs(net)"
    )
    losses = first("""
        import peft
        other = peft.get_peft_model(net, peft.LoraConfig(target_modules=["q_proj", "v_proj"]))
        optimizer, losses = torch.optim.AdamW(other.parameters(), lr=0.01), []
        ids = torch.arange(32, device=net.device)[None]
        for _ in range(8):
            loss = other(input_ids=ids, labels=ids).loss
            loss.backward(); optimizer.step(); optimizer.zero_grad()
            losses.append(loss.item())
        del optimizer, loss
        losses""")
    assert losses[-1] < losses[0] - 0.1
    assert all("lora_" in name for name in first("private_weights(other)"))
    assert second("outputs(net)") == before[1]
    with pytest.raises(RemoteError, match=r"RuntimeError.*would write to"):
        first("other.merge_and_unload()")


@pytest.mark.hub
def test_gunicorns_workers_share_the_model_and_the_vectors(pair):
    pytest.importorskip("gunicorn")
    cache = download(ENCODER).parents[2]
    machine = pair.machine
    documents = ["Cats purr and chase mice.", "Interest rates rose again.", "The volcano erupted."]
    path = machine.write("documents.txt", "\r\n".join(documents).encode("utf-8-sig"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gunicorn = machine.start(
            [
                "python3",
                "-m",
                "gunicorn",
                "--preload",
                "--workers=3",
                f"--bind=fd://{listener.fileno()}",
                "--timeout=120",
                f"--pythonpath={HOME / 'examples'}",
                "embedding_server:app",
            ],
            {
                "DOCUMENTS": path,
                "HOME": machine.directory,
                "HF_HUB_CACHE": cache,
            },
            pass_fds=[listener.fileno()],
        )
        workers = set()

        def ask_several_at_once():
            connections = [
                http.client.HTTPConnection(*listener.getsockname(), timeout=120) for _ in range(6)
            ]
            for connection in connections:
                connection.request("GET", "/?q=a+furry+pet")
            for connection in connections:
                answer = json.load(connection.getresponse())
                assert answer["documents"][0] == documents[0]
                workers.add(answer["worker"])
            return len(workers) == 3

        loads = pair.server.status().load_count
        try:
            wait_until(ask_several_at_once)
            datasets = pair.server.call("ListDatasets").datasets
            assert [each.replicas[0].lease_count for each in datasets] == [3, 3]
            assert pair.server.status().load_count == loads + 2
        finally:
            gunicorn.terminate()
            gunicorn.wait()
