"""resident.torch.from_pretrained, and the examples that use real models."""

import http.client
import json
import re
import shutil
import socket

import pytest

from harness import HOME, MIB, RemoteError, together, wait_until
from hub_download import download
from tenancy import configure

pytestmark = [pytest.mark.frameworks, pytest.mark.backends("host", "gpu")]

IMPORTS = """
    from torch_modules import *; from hub_models import *
    shared, Causal = resident.torch.from_pretrained, transformers.AutoModelForCausalLM
    device = "cuda" if torch.cuda.is_available() else "cpu"
    def private_weights(model):
        return [name for name, weight in model.named_parameters() if not is_shared(weight)]"""

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def copies(pair):
    """The replicas that have weights and a reader. A structure is a few small tensors."""
    datasets = pair.server.call("ListDatasets").datasets
    with_weights = (each for each in datasets if ".structure-" not in each.name)
    return {one.id for each in with_weights for one in each.replicas if one.lease_count}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"], ids=["as saved", "converted"])
def test_fine_tunes_share_their_frozen_layers(pair, dtype):
    def used():
        return pair.server.status().devices[0].resident_bytes

    pair.first("""
        sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 8}
        config = transformers.LlamaConfig(vocab_size=1024, num_attention_heads=4, **sizes)
        whole = Causal.from_config(config)
        whole.save_pretrained("frozen")
        with torch.no_grad():
            whole.model.layers[-1].mlp.up_proj.weight.mul_(2)
        whole.save_pretrained("tuned")""")
    logits = "net(torch.arange(5, device=device)[None]).logits.tolist()"
    before = used()
    pair.first("net = shared(Causal, './frozen', dtype=dtype)", dtype=dtype)
    one = used() - before
    found = pair.second(f"net = shared(Causal, './tuned', dtype=dtype); {logits}", dtype=dtype)
    assert used() - before < 1.15 * one
    assert found == pair.first(
        f"other, net = net, Causal.from_pretrained('tuned', dtype=dtype).to(device); {logits}"
    )


def test_a_shared_model_says_where_it_came_from(pair):
    pair.first("""
        sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
        config = transformers.LlamaConfig(vocab_size=100, num_attention_heads=4, **sizes)
        Causal.from_config(config).save_pretrained("origin")
        dtypes = "float16", torch.bfloat16
        net = [shared(Causal, "origin", dtype=d, token="hush") for d in dtypes]""")
    model, labels = pair.first("d = resident.describe('origin'); d.model, d.labels")
    assert model == str(pair.machine.directory / "origin")
    assert (labels["dtype"], labels["builder"]) == ("BF16", "AutoModelForCausalLM.from_pretrained")
    shown = pair.machine.run("resident", "show", "origin").stdout
    assert re.search(r"option dtype +origin-\w+ +float16\n +origin-\w+ +torch.bfloat16\n", shown)
    assert "hush" not in pair.machine.run("resident", "ls", "--json").stdout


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
    assert len(copies(pair)) == 1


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
    assert len(copies(pair)) == 1


def test_experts_that_are_stacked_on_loading_are_shared(pair):
    first, second = pair.readers
    first("save_experts('experts'); net = shared(Causal, 'experts')")
    expected = first("outputs(plain(Causal, 'experts', net.device))")
    second("net = shared(Causal, './experts/', device_map='auto')")
    assert together(pair.readers, "outputs(net), private_weights(net)") == [[expected, []]] * 2
    assert second("net.model.layers[0].mlp.experts.gate_up_proj.shape") == [4, 512, 128]
    assert len(copies(pair)) == 1


def test_whatever_changes_the_weights_changes_the_identity(pair):
    first, second = pair.readers
    before = first("save_experts('experts'); net = shared(Causal, 'experts'); outputs(net)")
    spellings = "{'dtype': 'float32'}, {'dtype': torch.float32}, {'torch_dtype': torch.float32}"
    second(f"net = [shared(Causal, 'experts', **options) for options in ({spellings})]")
    assert second("[str(each.dtype) for each in net]") == ["torch.float32"] * 3
    assert len(copies(pair)) == 2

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


@pytest.mark.oldest
def test_a_preloaded_checkpoint_is_the_one_copy_whatever_the_options(pair):
    first, second = pair.readers
    expected = first(
        "save_llama('small', max_shard_size='1MB'); outputs(plain(Causal, 'small', device))"
    )
    path = pair.machine.directory / "small"
    (replica,) = pair.server.register("preloaded", path, pinned=True).replicas
    spellings = "{}, {'torch_dtype': 'auto'}, {'attn_implementation': 'sdpa'}"
    for reader in pair.readers:
        reader(f"""
            net = [shared(Causal, "small", **options) for options in ({spellings})]
            net.append(shared(Causal, "preloaded"))""")
        assert (
            reader("[[outputs(each), private_weights(each)] for each in net]")
            == [[expected, []]] * 4
        )
        assert reader("[each.generation_config.top_k for each in net]") == [7] * 4
        # Where these differ, transformers 4 ignores what a program then sets in `model.config`.
        assert reader("""
            configs = [each.generation_config for each in net]
            all(each._original_object_hash == hash(each) for each in configs)""")
    assert second("w = shared(transformers.AutoModel, 'small').norm.weight; is_shared(w)")
    assert copies(pair) == {replica.id}
    pair.server.call("Unregister", name="preloaded")


def test_a_name_supplies_the_configuration_to_a_process_that_cannot_see_the_files(pair, web):
    first, second = pair.readers
    expected = first("save_llama('small'); outputs(plain(Causal, 'small', device))")
    for file in (pair.machine.directory / "small").iterdir():
        web.add(f"small/{file.name}", file.read_bytes())
    pair.server.call("Register", name="remote", source={"url": f"{web.url}/small/"}, pinned=True)
    for reader in pair.readers:
        reader("net = shared(Causal, 'remote')")
        assert reader("outputs(net), private_weights(net), net.name_or_path") == [
            expected,
            [],
            "remote",
        ]
    assert second("net.generation_config.top_k") == 7
    assert len(copies(pair)) == 1
    second("other = shared(Causal, 'remote', torch_dtype='bfloat16', num_hidden_layers=1)")
    assert second("str(other.dtype), len(other.model.layers), private_weights(other)") == [
        "torch.bfloat16",
        1,
        [],
    ]

    pair.server.register("bare", pair.machine.write("tables/table.bin", b"bytes"))
    with pytest.raises(RemoteError, match=r"ValueError.*'bare' is registered, but.*no config.json"):
        second("shared(Causal, 'bare', local_files_only=True)")
    for name in ("remote", "bare"):
        pair.server.call("Unregister", name=name)


def test_it_builds_where_the_server_may_not_read_the_files(machine, start_server):
    flag, tenant = configure(machine, a={})
    start_server(flag)
    first, second = readers = tenant.reader(), tenant.reader()
    together(readers, IMPORTS)
    expected = first("save_llama('small'); outputs(plain(Causal, 'small', device))")
    first("net = shared(Causal, 'small')")
    second("net = shared(Causal, 'small', attn_implementation='sdpa')")
    assert together(readers, "outputs(net), private_weights(net)") == [[expected, []]] * 2
    datasets = tenant.call("ListDatasets").datasets
    assert [each.replicas[0].lease_count for each in datasets if each.size > MIB] == [2]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_structure_whose_weights_were_evicted_is_made_again(pair, dtype):
    first, second = pair.readers
    get = f"net = shared(Causal, 'small', torch_dtype='{dtype}'); outputs(net)"
    expected = first(f"save_llama('small'); {get}")
    (stale,) = (name for name in pair.server.names() if ".structure-" in name)
    first("import gc; w = resident.open(name); net = None; gc.collect()", name=stale)
    wait_until(lambda: pair.server.names() == [stale])  # This server frees whatever is idle.
    assert second(get) == expected
    loads = pair.server.status().load_count
    assert (first(get), pair.server.status().load_count) == (expected, loads)


@pytest.mark.oldest
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_each_process_draws_a_new_head_as_it_would_alone(pair, dtype):
    pair.first("save_llama('small')")
    for seed, reader in enumerate(pair.readers):
        assert reader(f"""
            cls = transformers.AutoModelForSequenceClassification
            def seeded(load):
                torch.manual_seed({seed})
                return load("small", torch_dtype="{dtype}"), torch.rand(1).item()
            other, drawn = seeded(cls.from_pretrained)
            net, drawn_here = seeded(lambda *given, **options: shared(cls, *given, **options))
            same_head = torch.equal(net.score.weight.cpu(), other.score.weight)
            drawn == drawn_here, same_head, private_weights(net.model)""") == [True, True, []]


@pytest.mark.oldest
def test_a_norm_that_the_checkpoint_lacks_starts_as_it_would_alone(pair):
    expected = pair.first("""
        import safetensors.torch
        save_llama("lacking")
        weights = safetensors.torch.load_file("lacking/model.safetensors")
        weights = {name: each.clone() for name, each in weights.items() if "layernorm" not in name}
        safetensors.torch.save_file(weights, "lacking/model.safetensors", {"format": "pt"})
        outputs(plain(Causal, "lacking", device))""")
    for reader in pair.readers:
        assert reader("outputs(shared(Causal, 'lacking'))") == expected


@pytest.mark.parametrize("adapter", ["tuned", "apart"])
def test_an_adapter_is_loaded_on_its_shared_base(pair, adapter):
    expected = pair.first(f"""
        import peft
        save_llama("tuned")
        lora = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
        peft.get_peft_model(Causal.from_pretrained("tuned"), lora).save_pretrained("{adapter}")
        outputs(plain(Causal, "{adapter}", device))""")
    for reader in pair.readers:
        reader(f"net = shared(Causal, '{adapter}')")
        assert reader("outputs(net), all('lora' in n for n in private_weights(net))") == [
            expected,
            True,
        ]
    assert len(copies(pair)) == 1
    shutil.rmtree(pair.machine.directory / "tuned")


def test_the_trainer_trains_a_head_and_reloads_it_over_a_shared_base(pair):
    losses = pair.first("""
        save_llama("small")
        def train(model):
            rows = [dict.fromkeys(["input_ids", "labels"], torch.arange(8) + n) for n in range(8)]
            settings = transformers.TrainingArguments(
                "trained", max_steps=4, per_device_train_batch_size=2, logging_steps=1,
                eval_strategy="steps", eval_steps=2, save_steps=2, load_best_model_at_end=True,
                disable_tqdm=True, report_to=[])
            trainer = transformers.Trainer(model, settings, train_dataset=rows, eval_dataset=rows)
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
            return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        other = plain(Causal, "small", device).requires_grad_(False)
        other.lm_head.requires_grad_(True)
        net = shared(Causal, "small", private=["lm_head.*"])
        train(net), train(other)""")
    assert losses[0] == losses[1]
    assert len(set(losses[0])) == 4
    assert pair.first("private_weights(net)") == ["lm_head.weight"]


@pytest.mark.hub
def test_a_hub_model_that_the_server_has_downloaded_for_itself_is_not_loaded_again(pair):
    download(ENCODER)
    cache = {"HF_HUB_CACHE": pair.machine.directory / "the sidecar's own"}
    pair.machine.run(
        "resident", "register", "--pin", "encoder", f"hf://{ENCODER}", environment=cache
    )
    replica = pair.server.call("GetDataset", name="encoder").dataset.replicas[0]
    for reader, source in zip(pair.readers, (ENCODER, "encoder"), strict=True):
        reader("net = shared(transformers.AutoModel, source)", source=source)
    first, second = together(pair.readers, "net(torch.arange(4, device=device)[None])[0].tolist()")
    assert (first, copies(pair)) == (second, {replica.id})
    pair.server.call("Unregister", name="encoder")


def test_lora_trains_on_a_shared_base(pair):
    first, second = pair.readers
    first("save_experts('experts')")
    before = together(
        pair.readers, "net = shared(Causal, 'experts', torch_dtype='float32'); outputs(net)"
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
            # The third is the look for a copy of the encoder that was built from the same files.
            assert pair.server.status().load_count == loads + 3
        finally:
            gunicorn.terminate()
            gunicorn.wait()
