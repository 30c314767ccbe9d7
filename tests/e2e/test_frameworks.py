"""Zero-copy views in torch, CuPy and JAX, and what real kernels do with them."""

import pytest

from harness import Reader, RemoteError

pytestmark = [pytest.mark.frameworks, pytest.mark.oldest, pytest.mark.backends("host", "gpu")]
gpu = pytest.mark.backends("gpu")


@pytest.fixture
def model(server, reader):
    """In the reader, `data` is a file that torch saved, and `saved` is what safetensors loads."""
    reader("""
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import numpy, safetensors.torch, torch
        dtypes = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.float16, torch.bfloat16,
                  torch.float32, torch.float64, torch.float8_e4m3fn, torch.float8_e5m2]
        tensors = {f"{dtype} {shape}": (torch.rand(shape) * 9).to(dtype)
                   for dtype in dtypes for shape in [(), (0, 2), (3, 5)]}
        safetensors.torch.save_file(tensors, "m.safetensors")
        saved = safetensors.torch.load_file("m.safetensors")
        data = resident.open("m.safetensors")
        def wrong(views, address, to_list):
            return [name for name, tensor in saved.items()
                    if tuple(views[name].shape) != tensor.shape
                    or str(views[name].dtype).removeprefix("torch.") != str(tensor.dtype)[6:]
                    or to_list(views[name]) != tensor.double().tolist()
                    or (tensor.numel() and address(views[name]) != data[name].address)]""")


def test_torch(server, model, reader):
    reader("views = data.torch()")
    assert reader("wrong(views, torch.Tensor.data_ptr, lambda v: v.double().tolist())") == []
    assert reader("{str(view.device) for view in views.values()} == {data.device}")
    reader("data.close()")
    assert server.status().lease_count == 1
    reader("del views")
    assert server.status().lease_count == 0


def test_a_torch_view_prints_and_formats_as_a_plain_tensor_does(server, reader):
    assert reader("""
        import torch
        x = resident.publish("x", torch.arange(3)).torch()["data"]
        "([0, 1, 2]" in str(x), f"{x[1]:.2f} {x[2]}", f"{x}" == f"{x.clone()}"
        """) == [True, "1.00 2", True]


def test_elements_and_other_parameters_still_make_a_tensor(server, reader):
    assert reader("""
        import torch
        x = resident.torch.share("x", lambda: torch.nn.Linear(1, 2)).weight
        own = torch.nn.Parameter(torch.tensor(3.0), requires_grad=False)
        rows, elements = torch.tensor([x[0], x[1]]), torch.tensor([x[0, 0], x[1, 0]])
        rows.tolist() == elements.tolist() == x[:, 0].tolist(), torch.tensor([own]).tolist()
        """) == [True, [3]]


def test_jax(model, reader):
    pointer, values = (
        "lambda v: v.unsafe_buffer_pointer()",
        "lambda v: numpy.asarray(v, float).tolist()",
    )
    assert reader(f"wrong(data.jax(), {pointer}, {values})") == []


def test_numpy_with_ml_dtypes(model, reader):
    reader("data = resident.open('m.safetensors', device='cpu')")
    reader("tensor = data['torch.bfloat16 (3, 5)']; array = numpy.asarray(tensor)")
    assert reader("array.dtype.name, array.ctypes.data == tensor.address") == ["bfloat16", True]
    assert (
        reader("wrong(data.numpy(), lambda v: v.ctypes.data, lambda v: v.astype(float).tolist())")
        == []
    )


@gpu
def test_cupy(model, reader):
    reader("saved = {name: tensor for name, tensor in saved.items() if 'float8' not in name}")
    reader("import cupy; views = {name: data[name].cupy() for name in saved}")
    assert (
        reader("wrong(views, lambda v: v.data.ptr, lambda v: v.get().astype(float).tolist())") == []
    )
    assert reader("t = data['torch.float32 (3, 5)']; cupy.asarray(t).data.ptr == t.address")


def test_fortran_order_in_every_framework(machine, server, reader):
    reader("""
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import numpy
        numpy.save("f.npy", numpy.arange(6, dtype="f4").reshape(2, 3).T)
        data = resident.open("f.npy")""")
    for framework in ["torch", "jax", "cupy" if machine.has_gpu else "numpy"]:
        assert reader(f"data.{framework}()['data'].tolist()") == [[0, 3], [1, 4], [2, 5]]


@gpu
def test_a_kernel_that_writes_faults_alone(machine, server, blob, reader):
    reader("data = resident.open('blob')")
    writer = Reader(machine)
    with pytest.raises(RemoteError, match="illegal memory access"):
        writer(
            "import torch; view = resident.open('blob').torch()['data']\n"
            "torch.add(view, 1, out=view); torch.cuda.synchronize()"
        )
    assert reader("digests(data)") == reader("digests(resident.open('blob'))") == blob.digests


@gpu
def test_running_kernels_keep_their_memory(server, blob, reader):
    reader("""
        import torch
        view = resident.open('blob').torch()['data']
        view.sum().item()
        torch.cuda._sleep(1_000_000_000)
        sums = [view.sum() for _ in range(100)]""")
    with pytest.raises(RemoteError, match="REPLICA_IN_USE"):
        server.call("Evict", name="blob", force=True)
    server.call("Unregister", name="blob")
    reader("del view")
    assert server.status().devices[0].resident_bytes == 0
    assert reader("[total.item() for total in sums]") == [sum(blob.data)] * 100


@pytest.mark.parametrize("device", [None, "cpu"])
def test_each_frameworks_arrays_can_be_published(machine, model, reader, device):
    reader("""
        import jax.numpy, ml_dtypes
        grid = numpy.arange(12, dtype="f4").reshape(3, 4)
        arrays = {"torch": torch.tensor(grid, device=data.device, requires_grad=True).T,
                  "bfloat16": torch.tensor(grid).bfloat16().T, "jax": jax.numpy.array(grid).T,
                  "ml_dtypes": grid.astype(ml_dtypes.bfloat16).T}""")
    if machine.has_gpu:
        reader("import cupy; arrays['cupy'] = cupy.array(grid).T")
    reader("views = resident.publish('all', arrays, device=device).torch()", device=device)
    assert reader("[name for name in arrays if views[name].tolist() != grid.T.tolist()]") == []
    assert reader("digests(resident.publish('saved', saved, device=device)) == digests(data)")
