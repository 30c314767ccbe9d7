"""Programs under `resident run --remote`: their calls, their errors, and lost connections."""

import os
import re
import signal
import subprocess

import numpy
import pytest

from certificates import Authority
from harness import HOME, MIB, PATIENCE, has_ended, wait_until
from network import Switch
from remote_node import RemoteNode, bytes_sent, tls_directory
from shimmed import Program

pytestmark = pytest.mark.backends("stand-in", "gpu")

PROGRAM = HOME / "tests/bin/remote_program"
NOT_SUPPORTED = 801

# What a scenario prints before it passes, under NVIDIA's runtime too.
OUTPUTS = {
    "prints": "before 1\ngreetings from kernel 1\nbefore 2\ngreetings from kernel 2\n",
    "mistakes": "cudaErrorMemoryAllocation: out of memory\n" * 2,
    "fault": "cudaErrorIllegalAddress\n" * 2,
    "fork": "cudaErrorInitializationError\n",
}
RUNS = [
    ("remote_program", "copies rows symbols order capture nodes threads small-uploads prints"),
    ("remote_program", "mistakes reset fork backlog fault"),
    ("remote_program_per_thread", "copies symbols order capture nodes threads prints"),
]


def output_of(scenarios):
    return "".join(f"{OUTPUTS.get(each, '')}{each} passed\n" for each in scenarios.split())


@pytest.fixture
def node(machine, server):
    return RemoteNode(machine, "--single-user")


def start_stuck(machine, node):
    """Returns `resident run`, and the process ids of the program and of its worker."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    run = machine.start([*node.prefix(), PROGRAM, "stuck"], **pipes)
    pid = int(run.stdout.readline())
    wait_until(lambda: len(node.workers()) == 1)
    return run, pid, node.workers()[0]


@pytest.mark.parametrize(("program", "scenarios"), RUNS)
def test_a_program_passes_its_own_checks(machine, node, program, scenarios):
    run = machine.run(*node.prefix(), PROGRAM.with_name(program), *scenarios.split())
    assert run.stdout == output_of(scenarios)
    assert re.fullmatch(r"resident: sent .* to localhost:\d+ and received .*B\n", run.stderr)


@pytest.mark.backends("gpu")
@pytest.mark.parametrize(("program", "scenarios"), RUNS)
def test_the_same_checks_pass_under_nvidias_runtime(machine, program, scenarios):
    run = machine.run(PROGRAM.with_name(program), *scenarios.split())
    assert run.stdout == output_of(scenarios)


def test_what_is_not_supported_fails_with_its_name_once(machine, node):
    lines = machine.run(*node.prefix(), PROGRAM, "refused").stderr.splitlines()
    assert lines[:-1] == [
        f"resident: {what} is not supported on a remote GPU."
        for what in (
            "cudaMallocManaged",
            "cudaHostAlloc with mapped memory",
            "cudaIpcGetMemHandle",
            "__cudaLaunchKernel with an argument that points to pinned host memory",
        )
    ]


def test_every_function_that_is_not_listed_refuses(machine, node):
    program = Program(machine, prefix=node.prefix())
    results = program("""
        runtime, blas = ctypes.CDLL("libcudart.so.13"), ctypes.CDLL("libcublas.so.13")
        [attempt("cuArrayCreate"), runtime.cudaMemset3DAsync_ptsz(), blas.cublasSaxpy_v2()]
    """)
    assert results == [NOT_SUPPORTED, NOT_SUPPORTED, 15]
    named = re.findall(r"resident: (\w+) is not supported", program.report())
    assert named == ["cuArrayCreate_v2", "cudaMemset3DAsync_ptsz", "cublasSaxpy_v2"]


@pytest.mark.nosan
def test_a_program_with_the_static_runtime_is_told_how_to_relink(machine, node):
    run = machine.run(
        *node.prefix(), PROGRAM.with_name("remote_program_static"), "copies", check=False
    )
    assert run.returncode == 1
    first = run.stderr.splitlines()[0]
    assert (
        '"remote_program_static" calls it because it contains NVIDIA\'s own CUDA runtime' in first
    )
    assert "-cudart shared" in first


def test_nvidias_python_bindings_find_the_driver_api(machine, node):
    program = Program(machine, prefix=node.prefix())
    assert program("""
        from cuda.bindings import driver as cu
        def ok(result):
            assert result[0] == 0, result
            return result[-1]
        size, place = 2 << 20, cu.CUmemAllocationProp()
        place.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        place.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        access = cu.CUmemAccessDesc()
        access.location, access.flags = place.location, cu.CUmemAccess_flags(3)
        address = int(ok(cu.cuMemAddressReserve(2 * size, 0, 0, 0)))
        for offset in (0, size):
            memory = ok(cu.cuMemCreate(size, place, 0))
            ok(cu.cuMemMap(address + offset, size, 0, memory, 0))
            ok(cu.cuMemRelease(memory))
        ok(cu.cuMemSetAccess(address, 2 * size, [access], 1))
        back = bytearray(8)
        ok(cu.cuMemcpyHtoD(address + size - 4, b"two maps", 8))
        launch(b"copy", address, address + size - 4, 8)
        ok(cu.cuMemcpyDtoH(back, address, 8))
        assert find("cuCtxSynchronize", version=13000)(None) == 0
        ok(cu.cuMemUnmap(address, 2 * size))
        ok(cu.cuMemAddressFree(address, 2 * size))
        [back.decode(), ok(cu.cuDeviceGetCount())]
    """) == ["two maps", 1]


def test_cublas_multiplies_as_numpy_does(machine, node):
    a, b, c = numpy.random.default_rng(0).integers(-9, 9, (3, 4, 4))
    # cuBLAS prints a line about an invalid argument.
    program = Program(machine, prefix=node.prefix(), environment={"READER_IS_NOISY": "1"})
    results = program(
        """
        import numpy
        blas, handle, stream = ctypes.CDLL("libcublas.so.13"), c_void_p(), new_stream()
        assert blas.cublasCreate_v2(byref(handle)) == 0
        assert blas.cublasSetStream_v2(handle, c_void_p(stream)) == 0
        def multiply(kind, gemm):
            x, y, z = (c_void_p(put(numpy.array(m, kind).tobytes("F"))) for m in (a, b, c))
            scalar = numpy.ctypeslib.as_ctypes_type(kind)
            for _ in range(2):
                assert gemm(byref(scalar(2)), x, y, byref(scalar(-3)), z) == 0
            call("cuStreamSynchronize", stream)
            result = numpy.zeros((4, 4), kind, order="F")
            call("cuMemcpyDtoH", result.ctypes.data, z, result.nbytes)
            return result.tolist()
        shape = handle, 0, 0, 4, 4, 4
        [
            multiply("f4", lambda p, x, y, q, z:
                blas.cublasSgemm_v2(*shape, p, x, 4, y, 4, q, z, 4)),
            multiply("f8", lambda p, x, y, q, z:
                blas.cublasGemmEx(*shape, p, x, 1, 4, y, 1, 4, q, z, 1, 4, 70, -1)),
            blas.cublasSgemm_v2(*shape, A, None, 1, None, 4, A, None, 4),
        ]
        """,
        a=a.tolist(),
        b=b.tolist(),
        c=c.tolist(),
    )
    expected = (2 * a @ b - 3 * (2 * a @ b - 3 * c)).tolist()
    assert results == [expected, expected, 7]  # CUBLAS_STATUS_INVALID_VALUE


def test_a_module_is_sent_once(machine, node):
    sent = []
    for _ in range(2):
        program = Program(machine, prefix=node.prefix())
        program("get('cuModuleLoadData', PTX + b' ' * (1 << 20))")
        sent.append(bytes_sent(program.report()))
    assert sent[0] >= MIB > 100 * sent[1]


def test_a_small_programs_code_is_sent_before_its_first_launch(machine, node):
    machine.run(*node.prefix(), PROGRAM, "order")  # It launches no kernel.
    assert list(machine.directory.glob("resident-remote-*/modules/*"))


@pytest.mark.backends("stand-in")
def test_calls_of_a_known_shape_do_not_wait_for_the_node(machine, node):
    program = Program(machine, prefix=node.prefix())
    program("""
        memory, stream = malloc(8), new_stream()
        def upload_and_wait():
            call("cuMemcpyHtoDAsync", memory, b"abcd", 4, stream)
            call("cuStreamSynchronize", stream)
        def enqueue():
            event = get("cuEventCreate", 0)
            launch(b"copy", memory + 4, memory, 4, stream=new_stream())
            call("cuEventRecord", event, stream)
            call("cuEventDestroy", event)
        upload_and_wait(); enqueue(); call("cuCtxSynchronize")
    """)
    wait_until(lambda: len(node.workers()) == 1)
    (worker,) = node.workers()
    os.kill(worker, signal.SIGSTOP)
    program("upload_and_wait(); enqueue()")
    os.kill(worker, signal.SIGCONT)
    program("call('cuCtxSynchronize')")


@pytest.mark.backends("stand-in")
def test_a_call_that_fails_after_it_has_returned_fails_every_later_call(machine, node):
    program = Program(machine, prefix=node.prefix())
    program("memory = malloc(8); launch(b'copy', memory, memory, 4); call('cuCtxSynchronize')")
    wait_until(lambda: len(node.workers()) == 1)
    (machine.driver / f"{node.workers()[0]}.cuLaunchKernel.fail").touch()
    program("launch(b'copy', memory, memory, 4)")
    assert program("[attempt('cuCtxSynchronize'), attempt('cuMemFree', memory)]") == [999, 999]
    assert "reported CUDA_ERROR_UNKNOWN at Launch, after that call had" in program.report()


@pytest.mark.parametrize(
    ("victim", "sent", "message"),
    [
        ("worker", signal.SIGKILL, "the connection to the GPU's node is lost"),
        ("listener", signal.SIGKILL, "the connection to the GPU's node is lost"),
        pytest.param(
            "worker",
            signal.SIGSTOP,
            "the GPU's node has stopped answering",
            marks=pytest.mark.nosan,
        ),
    ],
)
def test_a_lost_connection_is_a_sticky_error(machine, node, victim, sent, message):
    run, _, worker = start_stuck(machine, node)
    os.kill(worker if victim == "worker" else node.listener.pid, sent)
    output, errors = run.communicate(timeout=PATIENCE)
    assert output == "cudaErrorDevicesUnavailable\nstuck passed\n"
    assert errors.count(message) == 1
    wait_until(lambda: has_ended(worker))


@pytest.mark.parametrize("victim", ["program", "relay"])
def test_a_dead_clients_worker_is_killed_even_if_it_is_stuck(machine, node, victim):
    run, program, worker = start_stuck(machine, node)
    os.kill(worker, signal.SIGSTOP)
    os.kill(program if victim == "program" else run.pid, signal.SIGKILL)
    wait_until(lambda: not node.workers())
    assert "died" not in node.log()


def test_each_process_of_a_program_has_a_worker_of_its_own(machine, node):
    script = f"'{PROGRAM}' symbols & '{PROGRAM}' small-uploads & wait"
    output = machine.run(*node.prefix(), "sh", "-c", script).stdout
    assert sorted(output.splitlines()) == ["small-uploads passed", "symbols passed"]
    logged = r'worker (\d+) runs "remote_program" for "/CN=remote-client" at 127.0.0.1:'
    assert len(set(re.findall(logged, node.log()))) == 2


@pytest.mark.root
def test_a_stopped_client_keeps_its_worker_and_one_that_vanishes_loses_it(machine, server):
    switch = Switch(machine)
    near, far = switch.plug(1, "1gbit"), switch.plug(2, "1gbit")
    authority = Authority(machine, "numeric")
    tls = tls_directory(authority, "node,IP:10.0.0.254"), tls_directory(authority, "client")
    node = RemoteNode(machine, "--single-user", prefix=switch.prefix, tls=tls, host=switch.address)
    paused = Program(machine, prefix=[*near.prefix, *node.prefix()])
    Program(machine, prefix=[*far.prefix, *node.prefix()])
    paused("""
        memory, landed = malloc(32 << 20), get("cuMemAllocHost", 32 << 20)
        call("cuMemsetD8", memory, 7, 32 << 20)
        call("cuMemcpyDtoHAsync", landed, memory, 32 << 20, 0)
    """)
    os.kill(paused.pid, signal.SIGSTOP)
    switch.cut(2)
    wait_until(lambda: len(node.workers()) == 1, 0.1)
    os.kill(paused.pid, signal.SIGCONT)
    assert (
        paused("call('cuCtxSynchronize'); ctypes.string_at(landed, 32 << 20).count(7)") == 32 * MIB
    )
    assert node.log().count("has stopped answering") == 1
