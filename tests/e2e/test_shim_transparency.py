"""A program cannot tell that the shim is there, by whichever way it comes to the driver."""

import re
import sys
from pathlib import Path

import pytest

from harness import HOME, Reader
from shimmed import BY_SIZE, Program, expected, readers

SHIM = HOME / "lib/libresident_shim.so"
pytestmark = pytest.mark.shim
with_a_driver = pytest.mark.backends("stand-in", "gpu")

# `owner(address)` gives the file and the symbol that an address is.
LOOKUP = """
    from ctypes import byref, c_char_p, c_void_p
    libc = ctypes.CDLL(None)
    libc.dlsym.restype, libc.dlsym.argtypes = c_void_p, [c_void_p, c_char_p]
    libc.dlerror.restype = c_char_p
    def owner(address):
        info = (c_char_p * 4)()
        if not address or not libc.dladdr(c_void_p(address), info):
            return None
        return [os.path.basename(info[0].decode()), (info[2] or b'').decode()]"""


def plain_and_shimmed(machine, code, **values):
    answers = []
    for prefix in ([], ["resident", "run", BY_SIZE, "--"]):
        reader = Reader(machine, prefix)
        reader(LOOKUP)
        answers.append(reader(code, **values))
    return answers


def test_dlsym_answers_as_it_would_for_its_caller(machine):
    """The caller here is libffi, which only its own scope can see. No driver is loaded."""
    plain, shimmed = plain_and_shimmed(
        machine,
        """
        names = b'ffi_call', b'qsort', b'PyList_New', b'cuMemAlloc_v2', b'curl_easy_init'
        [[owner(libc.dlsym(scope, name)) for name in names] for scope in (0, -1, libc._handle)]""",
    )
    assert shimmed == plain
    assert (bool(plain[0][0]), bool(plain[2][0])) == (True, False)


@with_a_driver
def test_every_lookup_reaches_the_variant_that_the_driver_gives(machine, server):
    symbols = set(re.findall(r"\bcu[A-Z]\w+", SHIM.read_bytes().decode("latin-1")))
    names = sorted({symbol.split("_")[0] for symbol in symbols})
    plain, shimmed = plain_and_shimmed(
        machine,
        """
        driver = cuda_driver.library()
        def resolve(resolver, name, version, flags):
            found = c_void_p()
            resolver(name.encode(), byref(found), version, ctypes.c_uint64(flags), None)
            return owner(found.value)
        {f'{resolver.__name__} {name} {version} {flags}': resolve(resolver, name, version, flags)
         for resolver in (driver.cuGetProcAddress, driver.cuGetProcAddress_v2) for name in names
         for version in (7000, 11030, 12000, 12080, 13000) for flags in (0, 2)}""",
        names=[*names, "cuGetExportTable", "cublasCreate", "cudnnCreate"],
    )
    hooked = {
        key.split()[1] for key, answer in shimmed.items() if answer and answer[0] == SHIM.name
    }
    assert {"cuMemAlloc", "cuMemcpyHtoD", "cuLaunchKernel", "cuGetProcAddress"} <= hooked
    for key, answer in plain.items():
        if answer and key.split()[1] in hooked:
            assert shimmed[key] == [SHIM.name, answer[1]], key
        else:
            assert shimmed[key] == answer, key


@with_a_driver
def test_a_program_that_links_the_driver_and_starts_32_threads_at_once(machine, server):
    program = HOME / "tests/bin/driver_program"
    for how in ("loaded", "every byte compared"):
        result = machine.run("resident", "run", "--min-size=1MiB", "--", program)
        assert result.stdout == "32 right\nfreed\n"
        assert re.fullmatch(rf"resident: shared [^;]*{how}\) and 24 more\n", result.stderr)
    assert readers(server) == [0] * 32


@pytest.mark.backends("gpu")
@pytest.mark.parametrize("build", ["static", "shared", "per_thread"])
def test_programs_built_by_nvcc(machine, server, build):
    program = HOME / f"tests/bin/runtime_program_{build}"
    plain = machine.run(program).stdout
    assert "wrong" not in plain
    ways = plain.count("right")
    for compared in (1, ways):  # After its reset, it finds its own first upload again.
        result = machine.run("resident", "run", "--min-size=4MiB", "--", program)
        assert (result.stdout, "not shared" in result.stderr) == (plain, False)
        assert result.stderr.count("loaded") == ways - compared
        assert server.status().load_count == ways - 1


@with_a_driver
@pytest.mark.whole_gpu
def test_pointers_behave_as_without_the_shim(machine, server):
    code = """
        def describe(p):
            start, size = c_uint64(), c_uint64()
            attempt('cuMemGetAddressRange', byref(start), byref(size), p + 5) if on_gpu else None
            return start.value and p - start.value, size.value, attribute(p, RANGE_SIZE), p % 256
        p = put(A)
        refusals = [
            attempt('cuMemAlloc', byref(c_uint64()), 0),
            attempt('cuMemAlloc', byref(c_uint64()), 1 << 50),
            attempt('cuMemcpyHtoD', p, A, 0),
            attempt('cuMemcpyHtoD', malloc(SIZE), A, 0),
            attempt('cuMemFree', p + 1),
            attempt('cuMemsetD32Async', malloc(SIZE) + 1, 0, 1, 0),
            attempt('cuIpcGetMemHandle', ctypes.create_string_buffer(64), malloc(1 << 20)),
        ]
        refusals, describe(p), describe(malloc(SIZE)), [attempt('cuMemFree', p) for _ in 'ab']"""
    on_gpu = machine.backend == "gpu"
    shimmed = Program(machine, "--min-size=2MiB")
    assert shimmed(code, on_gpu=on_gpu) == Program(machine, prefix=[])(code, on_gpu=on_gpu)
    assert shimmed("before = free_memory(); malloc(1 << 28); before - free_memory()") > 1 << 27


@with_a_driver
def test_a_device_reset_frees_what_was_selected(machine, server):
    program = Program(machine)
    program("put(A), malloc(SIZE); call('cuDevicePrimaryCtxReset', 0)")
    assert readers(server) == [0]
    assert program("start(); seen(put(A), SIZE)") == expected()
    assert readers(server) == [1]


@pytest.mark.backends("stand-in")
def test_a_peer_can_use_shared_and_private_memory(machine, start_server):
    both = {"CUDA_VISIBLE_DEVICES": "0,1"}
    server = start_server(environment=both)
    program = Program(machine, environment=both)
    program("early = put(A); peer = start(1); call('cuCtxEnablePeerAccess', context, 0)")
    program("call('cuCtxSetCurrent', context); late = put(data(1, SIZE)); output = malloc(SIZE)")
    program("call('cuCtxSetCurrent', peer); own = put(A)")
    assert program("scribble(output, b'x')") == 0
    assert program("[seen(p, SIZE) for p in (early, late, own)]") == [
        expected(s) for s in (0, 1, 0)
    ]
    assert readers(server) == [1, 1, 1]

    # The stream's context is not the current one.
    program("call('cuCtxSetCurrent', context); p, stream = malloc(SIZE), new_stream()")
    program("call('cuCtxSetCurrent', peer); call('cuMemcpyHtoDAsync', p, A[::-1], SIZE, stream)")
    assert readers(server) == [1, 1, 1, 1]


@with_a_driver
def test_children_are_unharmed_and_keep_no_lease(machine, server):
    program = Program(machine)
    program("""
        import subprocess
        p = put(A)
        assert subprocess.check_output(['sh', '-c', 'echo fine']) == b'fine\\n'
        ends = os.pipe()
        if os.fork() == 0:
            attempt('cuMemFree', p)
            os.close(ends[1]), os.close(1), os.close(2)
            os.read(ends[0], 1)
            os._exit(0)""")
    assert program("seen(p, SIZE)") == expected()
    assert program.report().count("resident:") == 1
    server.await_leases(0)


@pytest.mark.frameworks
@pytest.mark.backends("gpu")
class TestFrameworks:
    TRAIN = """if True:
        import torch
        torch.manual_seed(0)
        layers = torch.nn.Linear(4096, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 8)
        model = torch.nn.Sequential(*layers).cuda()
        optimiser = torch.optim.Adam(model.parameters())
        for step in range(20):
            loss = model(torch.randn(2048, 4096).cuda()).sub(1).square().mean()
            optimiser.zero_grad(), loss.backward(), optimiser.step()
            print(loss.item().hex())"""
    CUPY = "import cupy, numpy; a = cupy.asarray(numpy.arange(1 << 22)); a += 1; print(a.sum())"
    JAX = "import jax, numpy; print((jax.device_put(numpy.arange(1 << 22)) + 1).max())"

    @pytest.mark.parametrize(
        ("why", "code"),
        [("PyTorch's caching", TRAIN), ("CuPy's caching", CUPY), ("maps it itself", JAX)],
        ids=["torch", "cupy", "jax"],
    )
    def test_their_allocators_work_as_ever(self, machine, server, why, code):
        result = machine.run("resident", "run", "--min-size=1MiB", "--", sys.executable, "-c", code)
        assert result.stdout == machine.run(sys.executable, "-c", code).stdout != ""
        assert why in result.stderr
        assert server.status().load_count == 0

    def test_cublas_reads_shared_memory(self, machine, server):
        library = next(Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/lib/libcublas.so.*"))
        program = Program(machine, "--size=8MiB")
        total = program(
            """
            import numpy
            cublas, handle, total = ctypes.CDLL(library), c_void_p(), ctypes.c_double()
            assert cublas.cublasCreate_v2(byref(handle)) == 0
            p = put(numpy.arange(1 << 20, dtype='f8').tobytes())
            assert cublas.cublasDasum_v2(handle, 1 << 20, as_word(p), 1, byref(total)) == 0
            total.value""",
            library=str(library),
        )
        assert (total, readers(server)) == (sum(range(1 << 20)), [1])
