"""The examples, the demo and the C API's own test, run as a user would."""

import hashlib
import shutil

import numpy
import pytest
from safetensors.numpy import save_file

from harness import HOME

EXAMPLES = HOME / "examples"


@pytest.fixture
def matrix(machine):
    matrix = numpy.arange(3 << 20, dtype="f4").reshape(-1, 4) % 7
    numpy.save(machine.directory / "matrix.npy", matrix)
    return matrix


def test_c_and_cpp_api(machine, server):
    assert "[  PASSED  ]" in machine.run(HOME / "tests/bin/api_test").stdout


@pytest.mark.backends("gpu")
def test_cuda_example(machine, server, matrix):
    output = machine.run(EXAMPLES / "row_sums", "matrix.npy").stdout
    assert output.splitlines()[1:] == [f"row {i}: {matrix[i].sum():g}" for i in range(4)]


@pytest.mark.frameworks
@pytest.mark.backends("host", "gpu")
def test_python_example(machine, server, matrix):
    output = machine.run("python3", EXAMPLES / "workers.py", "matrix.npy").stdout
    assert output.count(f"mean {matrix.mean(dtype=float):.4f}") == 4
    assert server.status().load_count == 1


def test_grpcurl_example(machine, server, matrix):
    if not shutil.which("grpcurl"):
        pytest.skip("grpcurl is not on the PATH")
    output = machine.run("bash", EXAMPLES / "grpcurl.sh", "matrix.npy").stdout
    for expected in ("resident.v1.Residency", '"SERVING"', '"handle":', '"lease_count": 1'):
        assert expected in output
    assert server.status().lease_count == 0
    assert server.call("GetDataset", name="example").dataset.size == matrix.nbytes


@pytest.mark.backends("stand-in", "gpu")
@pytest.mark.parametrize("kind", ["vmm", "ipc"])
def test_any_language_example(machine, server, blob, kind):
    stubs_only = {"PYTHONPATH": HOME / "tests/stubs"}
    result = machine.run(
        "python3", EXAMPLES / "any_language.py", "blob", kind, environment=stubs_only
    )
    assert result.stdout == f"data: {len(blob.data)} bytes, SHA-256 {blob.digests['data']}\n"
    assert server.status().lease_count == 0


@pytest.mark.backends("host", "gpu")
@pytest.mark.parametrize("arguments", [["--mib=32"], ["matrix.npy"]])
@pytest.mark.whole_gpu
def test_demo(machine, matrix, arguments):
    output = machine.run("python3", EXAMPLES / "demo.py", *arguments).stdout
    assert ("host backend" in output) != machine.has_gpu
    assert "All 8 results are right" in output


@pytest.mark.tools
@pytest.mark.backends("stand-in")
def test_go_example(machine, server):
    tensors = {f"{i:0200}": numpy.full(700, i, "i4") for i in range(6000)}  # Pages and segments.
    save_file(tensors, machine.directory / "many.safetensors")
    source = machine.directory / "src/example.com/client"
    shutil.copytree(EXAMPLES / "go", source, copy_function=shutil.copyfile)
    source.chmod(0o755)
    # Debian's gRPC is no module.
    go = {"GO111MODULE": "off", "GOPATH": f"{machine.directory}:/usr/share/gocode"}
    options = {"cwd": source, "environment": go | {"GOCACHE": machine.directory / "cache"}}
    machine.run("bash", "generate.sh", HOME / "include/resident/v1", **options)
    machine.run("go", "build", "-o", machine.directory / "client", **options)
    machine.run("go", "vet", **options)

    output = machine.run("./client", "many", "many.safetensors").stdout
    expected = [f'{hashlib.sha256(array).hexdigest()}  "{name}"' for name, array in tensors.items()]
    assert sorted(output.splitlines()) == sorted(expected)
    server.await_leases(0)
    assert "does not exist" in machine.run("./client", "many", "missing", check=False).stderr


@pytest.mark.frameworks
@pytest.mark.backends("host", "gpu")
def test_rolling_update_example(machine, server):
    output = machine.run("python3", EXAMPLES / "rolling_update.py").stdout
    assert output.splitlines() == [f"version {n} answers {1024 * n}" for n in (1, 1, 2, 2, 3, 3)]
    server.await_leases(0)
    assert server.status().devices[0].resident_bytes == 0
