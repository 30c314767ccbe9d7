"""Early and paged datasets in torch and CuPy."""

import threading

import pytest

from harness import PATIENCE, RemoteError

pytestmark = [pytest.mark.frameworks, pytest.mark.backends("host", "gpu")]

IMPORTS = """
    import copy, pickle, safetensors.torch, torch
    device = "cuda" if torch.cuda.is_available() else "cpu"

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words = torch.nn.Embedding(2000, 512)
            self.norm = torch.nn.BatchNorm1d(512)
            self.layers = torch.nn.ModuleList(
                torch.nn.TransformerEncoderLayer(512, 4, 512, batch_first=True) for _ in range(3)
            )
            self.head = torch.nn.Linear(512, 2000, bias=False)
            self.head.weight = self.words.weight

        def forward(self, ids):
            x = self.norm(self.words(ids))[None]
            for layer in self.layers:
                x = layer(x)
            return self.head(x)

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    ids, whole = torch.arange(7, device=device), Net().to(device).eval()
    whole.norm.running_mean += 1
    safetensors.torch.save_model(whole, f"{os.getpid()}.safetensors")
    def skeleton():
        with torch.device("meta"):
            return Net().eval()"""


def serve(pair, web, status):
    """The last layer's bytes wait until the event is set."""
    path = pair.machine.directory / f"{pair.first.process.pid}.safetensors"
    data, go = path.read_bytes(), threading.Event()

    def intercept(request):
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        held = first <= len(data) - (8 << 20) <= last
        return held and go.wait(PATIENCE) and status and request.reply(status)

    web.intercept = intercept
    return web.add("net.safetensors", data), go


def test_a_modules_first_layers_run_before_its_last_have_come(pair, web):
    url, go = serve(pair, web, None)
    pair.first(
        """
        net = skeleton()
        other = resident.torch.load_early(net, url)
        other.__enter__()
        x = net.layers[0](net.words(ids)[None])
        assert torch.equal(x, whole.layers[0](whole.words(ids)[None]))""",
        url=url,
    )
    assert pair.server.status().loads
    pair.first.send("torch.equal(net(ids), whole(ids))")
    go.set()
    assert pair.first.receive()
    assert pair.first(
        """
        other.__exit__(None, None, None)
        type(net.head._parameters) is dict and net.head.weight is net.words.weight"""
    )
    with pytest.raises(RemoteError, match="shared with other processes"):
        pair.first("net.head.weight.zero_()")


def test_a_module_whose_load_fails_returns_nothing(pair, web):
    url, go = serve(pair, web, 403)
    pair.first(
        "net = skeleton(); other = resident.torch.load_early(net, url); other.__enter__(); 0",
        url=url,
    )
    pair.first.send("net(ids)")
    go.set()
    with pytest.raises(RemoteError, match="SOURCE_DENIED"):
        pair.first.receive()


LOAD = """
    with resident.torch.load_early(net, f"{os.getpid()}.safetensors", **options):
        out = net(ids)"""


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ("net.extra = torch.nn.Linear(2, 2)", "has no tensor 'extra.weight'"),
        ("del net.layers[2]", "no place for 12 of the tensors.*'layers.2.*strict=False"),
        ("net.register_buffer('b', ids.to('meta'), False)", "'b'.*no data on the meta device"),
    ],
)
def test_a_checkpoint_of_another_module_is_refused(pair, change, error):
    pair.first(f"net = skeleton(); {change}")
    with pytest.raises(RemoteError, match=f"ValueError.*{error}"):
        pair.first(LOAD, options={})
    assert pair.first("net.head.weight.is_meta")


def test_part_of_a_checkpoint_is_taken_on_request(pair):
    pair.first("net, own = skeleton(), copy.deepcopy(whole); del net.layers[2], own.layers[2]")
    pair.first(LOAD, options={"strict": False})
    assert pair.first("torch.equal(out, own(ids))")


def test_parameters_that_are_written_to_are_copies(pair):
    pair.first("net, own = skeleton(), copy.deepcopy(whole)")
    pair.first("net.words.max_norm = own.words.max_norm = 1.0")
    pair.first(LOAD, options={"private": ["layers.0.*"]})
    assert pair.first("torch.equal(out, own(ids)) and net.head.weight is net.words.weight")
    assert pair.first("net.layers[0].linear1.weight.zero_().requires_grad")
    with pytest.raises(RemoteError, match="shared with other processes"):
        pair.first("net.layers[1].linear1.weight.zero_()")


def test_the_callers_own_error_leaves_an_ordinary_module(pair):
    pair.first("net = skeleton()")
    with pytest.raises(RemoteError, match="RuntimeError"):
        pair.first(LOAD.replace("(ids)", "(ids.float())"), options={})
    assert pair.first("pickle.dumps(vars(net)); torch.equal(net(ids), whole(ids))")


def test_a_table_gives_what_indexing_would_on_the_callers_stream(pair):
    same = pair.first("""
        import contextlib
        rows = torch.randn(60_000, 128).to(torch.bfloat16)
        safetensors.torch.save_file({"rows": rows}, "rows.safetensors")
        w = resident.open_table("rows.safetensors", cache_bytes=4 << 20)
        rows, same = rows.to(device), []
        on_gpu = device == "cuda"
        with torch.cuda.stream(torch.cuda.Stream()) if on_gpu else contextlib.nullcontext():
            for shape, dtype in [((3, 700), torch.int64), ((1,), torch.int32), ((0,), torch.int64)]:
                some = torch.randint(len(w), shape, device=device, dtype=dtype)
                w.prefetch(some)
                same.append(torch.equal(w.gather(some, non_blocking=True), rows[some]))
        w.check()
        same""")
    assert same == [True] * 3
    with pytest.raises(RemoteError, match="IndexError"):
        pair.first("w.gather(torch.tensor([len(w)], device=device))")


@pytest.mark.backends("gpu")
def test_cupy_ids_give_cupy_rows(pair):
    assert pair.first(
        """
        import cupy, numpy
        rows = numpy.random.default_rng(0).random((300_000, 7), "f4")
        numpy.save("rows.npy", rows)
        w = resident.open_table("rows.npy", cache_bytes=4 << 20)
        some = cupy.arange(0, 300_000, 7)[::-1]
        bool((w.gather(some).get() == rows[some.get()]).all())"""
    )
    with pytest.raises(RemoteError, match=r"ValueError.*must be on cuda:0"):
        pair.first("w.gather(torch.arange(3))")
