"""resident.torch.share, and the guard against writes. See torch_modules.py."""

import pytest

from harness import MIB, Reader, RemoteError, together

pytestmark = [pytest.mark.frameworks, pytest.mark.backends("host", "gpu")]

IMPORTS = (
    "from torch_modules import *; import copy, functools, pickle; share = resident.torch.share"
)
PRIVATE = [
    "cache",
    "calls",
    "wide",
    "norm.running_mean",
    "norm.running_var",
    "norm.num_batches_tracked",
]


@pytest.mark.parametrize("skeleton", [None, "Net"])
@pytest.mark.oldest
def test_a_later_process_gets_the_same_module_without_building(pair, skeleton):
    for reader in pair.readers:
        reader(f"net = share('net', build, skeleton={skeleton})")
    assert pair.builds() == 1

    for reader in pair.readers:
        reader("other = build().to(device_of(net)); shared, own = map(all_tensors, (net, other))")
        assert reader("private_names(net)") == PRIVATE
        assert reader("[n for n in own if not torch.equal(own[n], shared[n])]") == []
        assert reader("list(net.state_dict()) == list(other.state_dict())")
        assert reader("net.head.weight is net.embed.weight, net.training") == [True, False]
        assert reader("net.conv.weight.stride(), net.part.stride(), net.wide.stride()") == [
            [36, 1, 12, 4],
            [2, 128],
            [0, 1],
        ]
        assert reader("net.part.data_ptr() - net.fused.data_ptr()") == 4 * (128 * 128 + 1)
        assert not reader("any(weight.requires_grad for weight in net.parameters())")
        assert reader("del shared, own; answer(net)") == pytest.approx(reader("answer(other)"))


def test_what_a_forward_pass_changes_stays_private(pair):
    first, second = pair.readers
    together(pair.readers, "net = share('net', build)")
    state = "[float(t.sum()) for t in (net.calls, net.cache, net.queue, net.norm.running_mean)]"
    before = second(state)
    first("row = net.queue[0]; answer(net.train())")
    assert all(a != b for a, b in zip(first(state), before, strict=True))
    assert first("torch.equal(row, net.queue[0]), private_names(net)") == [
        True,
        ["queue", *PRIVATE],
    ]
    assert second(state) == before
    first("del row")


@pytest.mark.parametrize(
    "write",
    [
        "w.mul_(2)",
        "w *= 2",
        "w[0] = 1",
        "w[0] += 1",
        "w.data[3].zero_()",
        "w.detach().T.view(128, -1).chunk(2)[1].fill_(0)",
        "w.mT.unflatten(0, (2, -1)).zero_()",
        "nn.Parameter(w, requires_grad=False).zero_()",
        "other = nn.Parameter(w.clone()); other.data = w.data; other.grad = w.clone()\n"
        "torch.optim.SGD([other]).step()",
        "nn.init.normal_(w)",
        "net.load_state_dict(build().state_dict())",
        "w.grad = w.clone(); torch.optim.SGD([w], foreach=True).step()",
        "w.grad = w.clone(); torch.optim.AdamW([w], fused=True).step()",
        "with torch.inference_mode(): w.add_(1)",
    ],
)
def test_a_write_to_a_weight_is_a_python_error(pair, write):
    reader = pair.first
    before = reader("net = share('net', build); w = net.embed.weight; float(w.sum())")
    with pytest.raises(RemoteError, match=r"(?s)RuntimeError.*would write to .{1,2}embed.weight"):
        reader(write)
    assert reader("float(w.sum())") == before


def test_copies_are_private_and_writable_and_a_checkpoint_needs_no_resident(pair):
    reader = pair.first
    reader("net = share('net', build); other = copy.deepcopy(net); other.head.weight.mul_(2)")
    assert reader("other.head.weight is other.embed.weight, is_shared(other.fused)") == [
        True,
        False,
    ]
    reader(
        "torch.save(net.state_dict(), 'saved.pt'); other.load_state_dict(torch.load('saved.pt'))"
    )
    assert reader("answer(other)") == pytest.approx(reader("answer(net)"), rel=1e-4)
    assert reader("net.to(device_of(net)).share_memory(); is_shared(net.embed.weight)")
    assert not reader("net.half().embed.weight.mul_(2); is_shared(net.embed.weight)")


def test_other_parameters_behave_as_before(pair):
    assert pair.first("""
        net = share("small", lambda: nn.Linear(8, 8))
        other = nn.Sequential(nn.LazyLinear(4), nn.LSTM(4, 4))
        other(torch.ones(2, 3))[0].sum().backward()
        w = other[0].weight; before = w.detach().clone()
        torch.optim.Adam(other.parameters()).step()
        w.data[0].zero_(); w.data = w.data * 2; w.detach().numpy()[1] = 7
        sparse = nn.Parameter(torch.eye(2).to_sparse(), requires_grad=False).mul_(2)
        (type(w.T).__name__, w[:2].sum().item(), torch.equal(w[2], 2 * before[2]),
         sparse.data.sum().item(), w.share_memory_().is_shared())
        """) == ["Tensor", 21, False, 4, True]


def test_a_module_that_has_become_private_lets_go(pair):
    pair.first("net = share('small', lambda: nn.Linear(8, 8), device='cpu')")
    assert not pair.first("net.weight.numpy().flags.writeable")
    assert pair.first("torch.vmap(lambda i: net.weight[i[None]])(torch.arange(2)).shape") == [
        2,
        1,
        8,
    ]
    pair.first("net.half()")
    assert pair.server.status().lease_count == 0


def test_private_tensors_train_on_top_of_shared_ones(pair):
    together(pair.readers, "net = share('net', build, private=['norm.*'])")
    pair.first("""
        optimizer = torch.optim.SGD(net.parameters(), lr=1)
        net(torch.arange(4, device=device_of(net))).sum().backward()
        optimizer.step(); del optimizer""")
    assert together(pair.readers, "bool(net.norm.bias.any())") == [True, False]
    with pytest.raises(RemoteError, match=r"ValueError.*no tensor matches 'norm'"):
        pair.first("share('net', build, private=['norm'])")


def test_an_edited_builder_gets_its_own_weights(pair):
    pair.first("net = share('net', lambda: build(seed=1))")
    assert pair.second("net = share('net', lambda: build(64, seed=1)); net.fused.shape") == [
        192,
        64,
    ]
    assert pair.first("answer(net) != answer(share('net', lambda: build(seed=2)))")


@pytest.mark.parametrize("other", ["lambda: build(64)", "build, skeleton=lambda: Net(64)"])
def test_a_key_that_comes_back_with_another_architecture_is_an_error(pair, other):
    pair.first("net = share('net', build, key=1)")
    with pytest.raises(RemoteError, match=r"ValueError.*another architecture.*128.* there.*64"):
        pair.second(f"share('net', {other}, key=1)")


def test_a_module_that_cannot_be_pickled_is_loaded_privately_with_a_warning(pair):
    pair.first("net = share('net', build_unpicklable)")
    with pytest.raises(RemoteError, match=r"PrivateLoadWarning.*cannot be pickled.*skeleton="):
        pair.second("share('net', build_unpicklable)")
    pair.second("""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            net = share('net', build_unpicklable)""")
    assert (pair.second("private_names(net)"), pair.builds()) == (PRIVATE, 3)


def test_a_pickle_from_someone_else_is_never_loaded(pair):
    pair.first("net = share('net', build)")
    with pytest.raises(RemoteError, match=r"PrivateLoadWarning.*another user, host or container"):
        pair.second("""
            from unittest import mock
            elsewhere = mock.patch.dict(os.environ, XDG_STATE_HOME="other")
            with elsewhere, mock.patch("pickle.Unpickler", None):
                share('net', build)""")


@pytest.mark.parametrize(
    ("part", "reason"),
    [
        ("nn.LazyLinear(3)", "1.weight is a tensor with no data yet"),
        ("nn.ParameterList([torch.eye(2).to_sparse()])", "1.0 is a sparse"),
        ("torch.jit.trace(nn.Linear(1, 1), torch.ones(1))", "1 is TorchScript"),
    ],
)
def test_a_part_that_cannot_be_shared_is_named_and_the_rest_is_shared(pair, part, reason):
    for reader in pair.readers:
        said = reader(f"""
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                net = share("odd", lambda: nn.Sequential(nn.Linear(2, 2), {part}))
            kind = resident.torch.PrivateTensorWarning
            [str(each.message) for each in said if each.category is kind]""")
        assert len(said) == 1
        assert f"parts of 'odd' stay private: {reason}" in said[0]
        assert reader("is_shared(net[0].weight)")


def test_a_result_with_no_module_is_an_error(pair):
    with pytest.raises(RemoteError, match=r"TypeError.*dict, which is not a torch.nn.Module"):
        pair.first("share('odd', lambda: {})")


@pytest.mark.parametrize("skeleton", [None, "lambda: wrap(Net(), Scaled())"])
def test_modules_in_containers_and_tensors_in_other_objects_are_shared(pair, skeleton):
    for reader in pair.readers:
        reader(f"""
            wrap = lambda first, second: ({{"net": first}}, [second], "a label")
            def both():
                return wrap(build(), Scaled())
            net = share("both", both, skeleton={skeleton})""")
    assert pair.builds() == 1
    for reader in pair.readers:
        assert reader("private_names(net[0]['net']), net[2]") == [PRIVATE, "a label"]
        assert reader("""
            w = net[1][0].weight
            type(w).__name__, is_shared(w), w.state.scale.device == w.device""") == [
            "Packed",
            True,
            not pair.machine.has_gpu,
        ]
        assert reader("is_shared(w.state.scale)") != pair.machine.has_gpu
        with pytest.raises(RemoteError, match="would write to"):
            reader("w.mul_(2)")
    first, second = together(pair.readers, "net[1][0](torch.ones(4, device=w.device)).tolist()")
    assert first == second


def test_a_tensor_that_the_program_holds_stays_where_it_is(pair):
    assert pair.first("""
        mean = torch.ones(3)
        def normalising():
            module = nn.Linear(3, 3)
            module.register_buffer("mean", mean)
            return module
        net = share("normalising", normalising)
        str(mean.device), net.mean.device == net.weight.device""") == ["cpu", True]


def test_a_method_that_the_builder_put_on_an_instance_stays_there(pair):
    for reader in pair.readers:
        assert reader("net = share('negating', build_with_own_forward); net(3)") == -3
    assert pair.builds() == 1


def test_a_new_hook_does_not_replace_the_builders(pair):
    pair.first("net = share('hooked', build_with_hooks)")
    later = Reader(pair.machine)
    later(IMPORTS)
    assert later("""
        net = share("hooked", build_with_hooks); x = torch.ones(4, device=device_of(net))
        before = net(x).tolist()
        for _ in range(2000):
            net.register_forward_hook(lambda *_: None)
        net(x).tolist() == before, round(sum(before), 4)""") == [True, 1]
    later.kill()


@pytest.mark.parametrize(
    ("builder", "cause"),
    [
        ("Registered", "Registered, or a global that it uses, is different once it is built"),
        ("build_with_patch", "torch.nn.modules.activation, or a global that it uses"),
        ("build_with_setting", "the builder changes cudnn.benchmark"),
        ("build_with_gradient_hook", "a tensor has a gradient hook"),
    ],
)
def test_what_a_pickle_would_lose_makes_a_later_process_build(pair, builder, cause):
    first, second = readers = Reader(pair.machine), Reader(pair.machine)
    together(readers, IMPORTS)
    get = f"net = share('effect', {builder}); net(torch.ones(4, device=device_of(net))).tolist()"
    expected = first(get)
    second("said = []; warnings.simplefilter('always')")
    second("warnings.showwarning = lambda *warning: said.append(warning)")
    assert second(get) == expected
    assert cause in second("str(said[-1][0])")
    assert second("is_shared(next(net.parameters()))")
    first.kill(), second.kill()


@pytest.mark.parametrize(
    "write",
    ["w.mul_(2)", "w.data[1:].T.zero_()", "torch.clamp_(w, 0)", "torch._foreach_add_([w], 1)"],
)
def test_a_forward_pass_that_writes_to_a_weight_gets_its_own_copy(pair, write):
    first, second = pair.readers
    together(
        pair.readers,
        f"""
        def forward(module, inputs):
            w = module.weight
            with torch.no_grad():
                {write}
        make = lambda: (torch.manual_seed(0), nn.Linear(4, 4))[1]
        net = share("writing", make); other = make().to(device_of(net)); w = net.weight[1]""",
    )
    assert first("""
        x = torch.ones(4, device=device_of(net))
        for module in (net, other):
            module.register_forward_pre_hook(forward)
        same = [torch.equal(net(x), other(x)) for _ in range(2)]
        same, torch.equal(w, other.weight[1]), private_names(net)""") == [
        [True, True],
        True,
        ["weight"],
    ]
    assert second("torch.equal(net.weight, other.weight), private_names(net)") == [True, []]


@pytest.mark.parametrize("seeds", [(0, 0), (0, 1)])
def test_a_frozen_base_stays_shared_under_ddp_unless_the_ranks_differ(pair, seeds):
    for rank, reader in enumerate(pair.readers):
        reader.send(
            """
            import torch.distributed as distributed
            meeting = f"file://{os.getcwd()}/meeting-{seeds}"
            distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
            make = lambda seed=seeds[rank]: (torch.manual_seed(seed), nn.Linear(600, 600))[1]
            net = share("base", make); device = device_of(net)
            whole = nn.Sequential(net, nn.Linear(600, 2).to(device))
            other = nn.parallel.DistributedDataParallel(whole)
            other(torch.full((2, 600), 1.0 + rank, device=device)).sum().backward()
            distributed.broadcast(net.weight, 0)
            distributed.destroy_process_group(); gradient = whole[1].weight.grad.sum().item()
            del whole
            private_names(net), torch.equal(net.weight.cpu(), make(0).weight), gradient""",
            rank=rank,
            seeds=seeds,
        )
    first, second = (reader.receive() for reader in pair.readers)
    assert first[:2] == [[], True]
    assert second == [["weight", "bias"] * seeds[1], True, first[2]]


def test_torchscript_still_knows_the_guarded_functions(pair):
    assert pair.first("""
        net = share("small", lambda: nn.Linear(8, 8))
        torch.jit.script(nn.ReLU(inplace=True))(torch.tensor([-1.0, 1.0])).tolist()""") == [0, 1]


def test_a_module_that_was_stored_in_format_1_opens_without_its_builder(pair):
    """The dataset is laid out as the first release did it, under the key that it computed."""
    member = {"dtype": "float32", "offset": 0, "parameter": True, "requires_grad": True}
    member |= {"paths": ["weight"], "shape": [1, 2], "strides": [2, 1]}
    block = {"name": "weight", "nbytes": 8, "sharing": "read-only", "on_host": False}
    manifest = {"architecture": {"": "Linear"}, "training": [], "unpicklable": "old"}
    manifest |= {"blocks": [block | {"members": [member]}]}
    assert pair.first(
        """
        from resident import _create, _draft, _fingerprint, _fixed_origins
        hashed = lambda value: _fingerprint.fingerprint(value, False, _fixed_origins.FixedOrigins())
        text = torch.tensor(list(json.dumps(manifest).encode()), dtype=torch.uint8)
        arrays = _create._arrays_in({"weight": torch.tensor([[3.0, 4.0]]), "@manifest": text})
        key = f"module 1 {hashed((hashed('v1'), [], torch.float32))}"
        other = _draft.Request("old").offer(key, lambda draft: _create._store(draft, arrays, {}))
        net = share("old", build, "v1", skeleton=lambda: nn.Linear(2, 1, bias=False))
        net.weight.tolist(), net.training""",
        manifest=manifest,
    ) == [[[3, 4]], False]
    assert pair.builds() == 0


def test_layers_that_write_to_or_keep_lists_of_their_weights(pair):
    together(
        pair.readers,
        "net = share('odd', lambda: nn.Sequential(nn.Embedding(9, 4, max_norm=1), nn.LSTM(4, 4)))",
    )
    first, second = together(
        pair.readers, "net(torch.arange(4, device=device_of(net)))[0].tolist()"
    )
    assert first == second


def test_workers_get_the_same_memory(pair):
    reader = pair.first
    assert reader("""
        import multiprocessing
        net = share('net', build)
        pool = multiprocessing.get_context("spawn").Pool(1)
        expected = torch.tensor(answer(build().to(device_of(net))))
        torch.allclose(torch.tensor(pool.apply(keep, (net,))), expected)""")
    assert pair.server.status().lease_count == 2
    reader("pool.close(); pool.join(); del pool")
    assert reader("""
        w = resident.get_or_create("rows", lambda: torch.arange(8.0), device="cpu").torch()["data"]
        [batch.tolist() for size in (4, None) for batch in torch.utils.data.DataLoader(
            w, size, num_workers=2, multiprocessing_context="fork")]
        """) == [[0, 1, 2, 3], [4, 5, 6, 7], *range(8)]


def test_torch_compile(pair):
    backend = "inductor" if pair.machine.has_gpu else "aot_eager"
    pair.first("""
        make = lambda: nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 2))
        net = share("small", make); x = torch.ones(3, 8, device=device_of(net))
        w = net[0].weight
        def f(x):
            y = net(x) + (x @ w.t())[:, :2]
            return y + w.data[0, 0] + w.T.sum() + w.detach()[1].sum()""")
    pair.first("compiled = torch.compile(f, backend=backend, fullgraph=True)", backend=backend)
    assert pair.first("torch.allclose(compiled(x), f(x), atol=1e-3)")
    pair.first("del compiled; torch._dynamo.reset()")


@pytest.mark.backends("gpu")
def test_cuda_graphs(pair):
    assert pair.first("""
        net = share("small", lambda: nn.Linear(8, 8)); x = torch.zeros(3, 8, device="cuda")
        net(x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = net(x)
        x += 1; graph.replay()
        torch.equal(y, net(x))""")


@pytest.mark.backends("gpu")
@pytest.mark.parametrize("drop", ["held.clear()", "in_another_thread(held.clear)"])
def test_a_view_that_is_dropped_during_a_capture_is_released_after_it(pair, drop):
    assert (
        pair.first(f"""
        import threading
        def in_another_thread(action):
            thread = threading.Thread(target=action); thread.start(); thread.join()
        held = resident.get_or_create("old", lambda: torch.ones(1 << 20), key=1).torch()
        x = torch.ones(8, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = x + 1
            {drop}
            z = y * 2
        graph.replay()
        z[0].item()""")
        == 4
    )
    assert pair.server.status().lease_count == 0


@pytest.mark.backends("gpu")
@pytest.mark.whole_gpu
def test_a_module_that_fills_most_of_the_gpu_is_shared_through_the_host(pair):
    assert pair.first(f"""
        size = torch.cuda.mem_get_info()[0] - {3072 * MIB}
        ballast = torch.empty(size, dtype=torch.uint8, device="cuda")
        net = share("large", lambda: nn.ParameterList([torch.ones({512 * MIB}, device="cuda")]))
        del ballast
        torch.cuda.empty_cache()
        private_names(net), float(net[0].min())""") == [[], 1]


@pytest.mark.backends("host")
def test_the_bytes_before_a_misaligned_weight_are_not_stored_with_it(pair):
    """They would keep equal weights of two models from being shared."""
    assert pair.first("""
        from resident._draft import Request
        from resident.torch import _model_layout, _weights
        net = torch.nn.ParameterList([torch.ones(1025)[1:]])
        spans = _model_layout.ModelLayout(net, (), torch.device("cpu")).spans
        (other,) = _weights.share_weights(spans, Request("misaligned"), keep_alignment=True)
        other.dataset["0"].numpy().view("f4")[:2].tolist()""") == [0, 1]
