"""resident.torch.suspend and resume. On the host only the errors and the bookkeeping change."""

import pytest

from harness import RemoteError, wait_until

pytestmark = [pytest.mark.frameworks, pytest.mark.backends("host", "gpu")]

IMPORTS = """
    from torch_modules import *
    import copy, io
    from resident.torch import resume, resumed, share, suspend
    def layers():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 8))"""
SHARE = """
    net = share("layers", layers); x = torch.ones(3, 512, device=device_of(net))
    net(x).tolist()"""


@pytest.mark.oldest
def test_using_a_suspended_module_is_an_error_until_it_is_resumed(pair):
    reader = pair.first
    expected = reader(SHARE)
    reader("other = torch.compile(net, backend='eager'); other(x); suspend(net); suspend(net)")
    for use in [
        "net(x)",
        "net.forward(x)",
        "net[2](torch.ones(2048, device=x.device))",
        "other(x)",
        "net[0].weight.sum()",
        "net[0].weight.data",
        "net[0].weight[0]",
        "net.double()",
        "net.state_dict()",
        "copy.deepcopy(net)",
        "torch.save(net[0].weight, io.BytesIO())",
    ]:
        with pytest.raises(RemoteError, match="is suspended"):
            reader(use)
    assert reader("w = net[0].weight; w.shape, w.dtype == x.dtype, w.device == x.device") == [
        [2048, 512],
        True,
        True,
    ]
    assert "suspended" in reader("repr(net); repr(w)")

    assert reader("with resumed(net) as same: y = same(x)\ny.tolist()") == expected
    with pytest.raises(RemoteError, match="is suspended"):
        reader("net(x)")
    assert reader("resume(net); net(x).tolist(), other(x).tolist()") == [expected] * 2
    assert reader("type(w) is nn.Parameter, 'forward' in vars(net)") == [True, False]
    reader("del same; torch._dynamo.reset()")


def test_whatever_holds_shared_modules_can_be_suspended(pair):
    reader = pair.first
    reader(
        "net = share('net', build); expected = answer(net); other = {'net': net, 'x': nn.ReLU()}"
    )
    reader("suspend(other); other['x'](torch.ones(1))")
    with pytest.raises(RemoteError, match="is suspended"):
        reader("answer(net)")
    reader("resume(net); suspend(net); resume(other)")
    assert reader("answer(net)") == pytest.approx(reader("expected"))
    with pytest.raises(RemoteError, match=r"ValueError.*this Linear has no shared tensor"):
        reader("suspend(nn.Linear(2, 2))")


@pytest.mark.backends("gpu")
def test_a_cuda_graph_outlasts_an_eviction(pair):
    reader, server = pair.first, pair.server
    expected = reader(SHARE)
    reader("with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): y = net(x)")
    with pytest.raises(RemoteError, match="while a CUDA graph is being captured"):
        reader("with torch.cuda.graph(torch.cuda.CUDAGraph()): x + 1; suspend(net)")
    reader("suspend(net)")
    wait_until(lambda: server.status().devices[0].resident_bytes == 0)
    assert reader("resume(net); y.zero_(); graph.replay(); y.tolist()") == expected
