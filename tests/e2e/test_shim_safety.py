"""Never wrong bytes, and never a hang."""

import os
import random
import re
import signal

import numpy
import pytest

from cuda_program import ILLEGAL_ADDRESS, OUT_OF_MEMORY, data, digest
from harness import MIB, stopped, together, wait_until
from shimmed import BY_SIZE, SIZE, Program, expected, readers

pytestmark = [pytest.mark.shim, pytest.mark.backends("stand-in", "gpu")]


@pytest.fixture
def holder(machine, server):
    """It shares `A`, and still has just those bytes when the test ends."""
    program = Program(machine)
    program("p = put(A)")
    yield program
    assert program("seen(p, SIZE)") == expected()


@pytest.mark.parametrize("piece", [SIZE, 3_000_001, MIB])
def test_one_byte_that_differs_gives_the_process_its_own_bytes(machine, server, piece):
    code = "seen(upload_pieces(malloc(SIZE), data(0, SIZE, at), piece), SIZE)"
    first, second, third = (Program(machine) for _ in range(3))
    assert first(code, at=None, piece=piece) == expected()
    for at in (0, 5000, SIZE // 2, SIZE - 300, SIZE - 1):
        for program in (second, third):
            assert program(code, at=at, piece=piece) == expected(0, at)
    assert readers(server) == [1, 2, 2, 2, 2, 2]  # Look-alikes share among themselves.


WRITES = {
    "upload": "upload(p + 8, b'xxxx')",
    "memset": "call('cuMemsetD8', p + 8, ord('x'), 4)",
    "device copy": "call('cuMemcpyDtoDAsync', p + 8, put(b'xxxx'), 4, 0)",
    "2D copy": """
        from cuda.bindings import driver as d
        copy = d.CUDA_MEMCPY2D()
        copy.srcMemoryType, copy.srcHost, copy.srcPitch = d.CUmemorytype(1), pinned(b'xxxx'), 2
        copy.dstMemoryType, copy.dstDevice, copy.dstPitch = d.CUmemorytype(2), p + 8, 2
        copy.WidthInBytes = copy.Height = 2
        assert d.cuMemcpy2DAsync(copy, 0) == (0,)""",
    "captured copy": """
        stream, source = new_stream(), pinned(b'xxxx')
        run = capture(stream, lambda: call('cuMemcpyHtoDAsync', p + 8, source, 4, stream))
        assert seen(p, SIZE) == digest(A)
        run()""",
    "captured memset": """
        stream = new_stream()
        capture(stream, lambda: call('cuMemsetD8Async', p + 8, ord('x'), 4, stream))()""",
}
# Driver 580 lacks this call.
STAND_IN_WRITES = {
    "copy with attributes": "call('cuMemcpyWithAttributesAsync', p + 8, put(b'xxxx'), 4, 0, 0)",
}
GPU_WRITES = {
    "stream value": "call('cuStreamWriteValue32', 0, p + 8, 0x78787878, 0)",
    "2D memset": "call('cuMemsetD2D8', p + 8, 2, ord('x'), 2, 2)",
    "peer copy": "call('cuMemcpyPeer', p + 8, context, put(b'xxxx'), context, 4)",
    "graph node": """
        graph, words = get('cuGraphCreate', 0), (c_uint64 * 5)(p + 8, 0, 1 << 32 | ord('x'), 4, 1)
        get('cuGraphAddMemsetNode', graph, 0, 0, words, context)
        call('cuGraphLaunch', get('cuGraphInstantiateWithFlags', graph, 0), 0)""",
    "batch": """
        one, in_order = lambda value: byref(c_uint64(value)), (ctypes.c_int * 6)(1)
        arguments = one(p + 8), one(put(b'xxxx')), one(4), 1, in_order, one(0), 1, new_stream()
        assert find('cuMemcpyBatchAsync', version=13000)(*map(as_word, arguments)) == 0
        call('cuCtxSynchronize')""",
}


@pytest.mark.parametrize(
    "write",
    [
        *WRITES,
        *(pytest.param(name, marks=pytest.mark.backends("gpu")) for name in GPU_WRITES),
        *(pytest.param(name, marks=pytest.mark.backends("stand-in")) for name in STAND_IN_WRITES),
    ],
)
def test_a_later_write_gets_a_private_copy(machine, server, holder, write):
    program = Program(machine)
    program("p = put(A)")
    assert readers(server) == [2]
    program((WRITES | GPU_WRITES | STAND_IN_WRITES)[write])
    original = data(0, SIZE)
    assert program("seen(p, SIZE)") == digest(original[:8] + b"xxxx" + original[12:])
    assert program("scribble(p, b'y')") == 0
    assert readers(server) == [1]
    assert program.report().startswith("resident: shared nothing; not shared: 9.0 MiB (")


def test_going_private_waits_for_kernels_that_still_read(machine, holder):
    program = Program(machine)
    found = program("""
        p, stream, result = put(A), new_stream(), pinned(bytes(SIZE))
        for _ in range(3):
            launch(b'copy', result, p, SIZE, stream=stream)
        upload(p, b'x')
        call('cuStreamSynchronize', stream)
        digest(ctypes.string_at(result, SIZE))""")
    assert found == expected()


def test_a_graph_that_reads_follows_the_memory(machine, server, holder):
    program = Program(machine)
    program("""
        p, stream = malloc(SIZE), new_stream()
        by_kernel, by_copy = pinned(bytes(SIZE)), pinned(bytes(SIZE))
        kernel_graph = capture(stream, lambda: launch(b'copy', by_kernel, p, SIZE, stream=stream))
        upload(p, A)
        copy_graph = capture(stream, lambda: call('cuMemcpyDtoHAsync', by_copy, p, SIZE, stream))
        def run():
            kernel_graph(), copy_graph()
            return [digest(ctypes.string_at(result, SIZE)) for result in (by_kernel, by_copy)]""")
    assert program("run()") == [expected()] * 2
    assert readers(server) == [2]
    assert program("upload(p, data(1, SIZE)); run()") == [expected(1)] * 2


def test_a_kernel_that_writes_faults_alone_and_the_flag_is_named(machine, holder):
    program = Program(machine)
    address = program("p = put(A); p")
    assert program("scribble(p + 5, b'x')") == ILLEGAL_ADDRESS
    assert f"the {SIZE} bytes at {address:#x} (--size {SIZE})" in program.report()


SCRATCH = {
    "a constant fill": "ps = [put(b'\\0\\0\\x80\\x3f' * (SIZE // 4) + b'\\0\\0\\x80')]",
    "the same bytes twice": "ps = [put(A), put(A), put(A)]",
    "nothing was uploaded": "ps = [malloc(SIZE)]; call('cuMemsetD8', ps[0], 0, SIZE)",
    "used before uploads had filled it": "ps = [upload(malloc(SIZE), A[: SIZE // 2])]",
    "written again": "ps = [put(A)]; [upload(ps[0], data(step, SIZE)) for step in range(1, 4)]",
    "managed memory": "ps = [upload(get('cuMemAllocManaged', SIZE, 1), A)]",
    "a stream-ordered pool": "ps = [upload(get('cuMemAllocAsync', SIZE, 0), A)]",
}


@pytest.mark.parametrize("why", SCRATCH)
def test_what_a_kernel_may_write_stays_private_and_the_report_says_why(machine, server, why):
    program = Program(machine)
    program(SCRATCH[why])
    assert program("[scribble(p, A[::-1]) for p in ps]") in ([0], [0, 0, 0])
    assert program("{seen(p, SIZE) for p in ps}.pop()") == digest(data(0, SIZE)[::-1])
    assert server.status().devices[0].resident_bytes == 0
    assert re.fullmatch(
        rf"resident: shared nothing; not shared: [^;]*{why}[^;]*\n", program.report()
    )


def test_a_reader_that_stops_half_way_keeps_only_what_it_wrote(machine, server):
    first, second = Program(machine), Program(machine)
    first("upload_pieces(malloc(SIZE), A, 1 << 22)")
    second("p = malloc(SIZE); call('cuMemsetD32Async', p, 0x04030201, SIZE // 4, 0)")
    second("upload(p, A[: 1 << 22]); upload(p + (1 << 22), A[1 << 22 :][:5])")
    want = bytearray(b"\1\2\3\4" * (SIZE // 4))
    want[: 4 * MIB + 5] = data(0, SIZE)[: 4 * MIB + 5]
    assert second("seen(p, SIZE - 3)") == digest(want)


@pytest.mark.backends("stand-in")
def test_a_recorded_memset_never_lands_on_another_threads_upload(machine):
    program = Program(machine)  # With no server, the first piece makes it private.
    program("""
        import threading
        p = malloc(SIZE)
        call('cuMemsetD8', p, 0, SIZE)
        def start_upload(start, stop):
            work = lambda: (call('cuCtxSetCurrent', context), upload(p + start, A[start:stop]))
            thread = threading.Thread(target=work)
            thread.start()
            return thread""")
    with machine.fault(program, "cuMemsetD32Async", "hang") as is_hanging:
        program("first = start_upload(0, 4096)")
        wait_until(is_hanging)
        program("second = start_upload(4096, SIZE); second.join(0.3)")
    assert program("first.join(), second.join(); seen(p, SIZE)") == expected()


@pytest.mark.backends("stand-in")
def test_a_source_that_changes_under_the_loader_misleads_no_reader(machine, server):
    source = numpy.memmap(machine.write("source", data(0, SIZE)), mode="r+")
    loader = Program(machine)
    with machine.fault(loader, "cuMemcpyHtoDAsync", "hang") as is_hanging:
        loader.send("import numpy; put(numpy.memmap('source'))")
        wait_until(is_hanging)
        source[5000] ^= 1
    assert loader("seen(address, SIZE)", address=loader.receive()) == expected(0, 5000)
    assert Program(machine)("seen(put(A), SIZE)") == expected()


def test_padding_that_differs_is_a_difference(machine, server):
    code = (
        "p = upload(malloc(SIZE), A[:-9]); call('cuMemsetD8', p + SIZE - 9, pad, 9); seen(p, SIZE)"
    )
    for pad in (0, 1):
        assert Program(machine)(code, pad=pad) == digest(data(0, SIZE)[:-9] + bytes([pad]) * 9)


def test_a_buffer_for_each_batch_leaves_at_most_one_behind(machine, server):
    program = Program(machine)
    program("for step in range(5): call('cuMemFree', put(data(step, SIZE)))")
    assert readers(server) == [0]


@pytest.mark.parametrize("seed", range(3))
def test_random_programs_see_what_they_wrote(machine, server, seed):
    """Two processes take nearly the same steps, and each is checked against a model."""
    programs = [Program(machine, "--size=4200000", "--stall-timeout=300ms") for _ in range(2)]
    code = """
        import numpy
        size, plan, noise = 4_200_000, random.Random(seed), random.Random(noise)
        p, model, known = malloc(size), bytearray(size), numpy.zeros(size, bool)
        contents = bytearray(A[:size])
        cuts = sorted({0, size, *plan.choices(range(size), k=plan.randrange(4))})
        if noise.random() < 0.3:
            contents[noise.randrange(size)] ^= 1
        steps = [('upload', a, b) for a, b in zip(cuts, cuts[1:])]
        for _ in range(plan.randrange(3)):
            start = plan.choice([0, plan.randrange(size)])
            stop = min(size, start + plan.choice([1, 100, size]))
            step = plan.choice(['upload', 'memset', 'launch', 'read'])
            steps.insert(plan.randrange(len(steps) + 1), (step, start, stop))
        for step, a, b in steps:
            if step == 'upload':
                model[a:b], known[a:b] = contents[a:b], True
                upload(p + a, bytes(contents[a:b]))
            elif step == 'memset':
                model[a:b], known[a:b] = bytes([b % 251]) * (b - a), True
                call('cuMemsetD8', p + a, b % 251, b - a)
            elif step == 'launch':
                seen(p + a, 1)
            else:
                found = numpy.frombuffer(cuda_driver.download(p, size), 'u1')
                assert (found == model)[known].all(), steps
        assert seen(p, size) == digest(model), steps
        call('cuMemFree', p)"""
    chance = random.Random(seed)
    for _ in range(12):
        plan = chance.random()
        for program in programs:
            program.send(code, seed=plan, noise=chance.random())
        for program in programs:
            program.receive()
    server.await_leases(0)
    assert server.status().load_count > 0


class TestGoingOn:
    def test_with_no_server(self, machine):
        program = Program(machine, BY_SIZE, "--share=table")
        assert program("p = put(A); seen(p, SIZE)") == expected()
        assert "not shared: 9.0 MiB (no server answers at" in program.report()

    def test_with_a_server_that_hangs(self, machine, server):
        program = Program(machine, BY_SIZE, "--stall-timeout=200ms")
        with stopped(server.process):
            assert program("seen(put(A), SIZE)") == expected()
        assert "too slow" in program.report()

    def test_when_the_server_dies_under_a_loader_a_waiter_and_a_reader(self, machine, server):
        loader, waiter, reader = (Program(machine, BY_SIZE, "--stall-timeout=2s") for _ in range(3))
        reader("p = put(data(1, SIZE))")
        loader("p = upload(malloc(SIZE), A[:1000])")
        waiter.send("p = upload(malloc(SIZE), A[:1000])")
        server.kill()
        waiter.receive()
        rest = "upload(p + 1000, A[1000:]); seen(p, SIZE)"
        assert together([loader, waiter], rest) == [expected()] * 2
        assert reader("seen(p, SIZE)") == expected(1)
        assert loader("scribble(p, b'x')") == 0

    def test_when_the_server_is_replaced(self, machine, start_server, server):
        first, second = (Program(machine, BY_SIZE, "--stall-timeout=1h") for _ in range(2))
        first("p = put(A)")
        server.kill()
        second.send("seen(put(A), SIZE)")
        server = start_server("--return-timeout=never")
        assert second.receive() == first("seen(p, SIZE)") == expected()
        assert (readers(server), server.status().load_count) == ([2], 0)

    def test_when_the_loader_dies(self, machine, server):
        loader, *others = (Program(machine, BY_SIZE, "--stall-timeout=1h") for _ in range(3))
        loader("upload(malloc(SIZE), A[:1000])")
        for program in others:
            program.send(
                "p = upload(malloc(SIZE), A[:1000]); seen(upload(p + 1000, A[1000:]) - 1000, SIZE)"
            )
        os.kill(loader.pid, signal.SIGKILL)
        assert [program.receive() for program in others] == [expected()] * 2
        assert readers(server) == [2]

    @pytest.mark.parametrize("stream", ["busy", "new_stream()"])
    def test_past_a_kernel_that_waits_for_the_upload(self, machine, server, stream):
        program = Program(machine, BY_SIZE, "--stall-timeout=200ms")
        program(f"""
            p, busy, source = malloc(SIZE), new_stream(), pinned(A)
            stream, stop = {stream}, spin(busy)
            call('cuMemcpyHtoDAsync', p, source, SIZE, stream)
            stop()
            call('cuCtxSynchronize')""")
        assert program("seen(p, SIZE)") == expected()
        assert "busy" in program.report()

    def test_past_a_kernel_that_holds_up_an_asynchronous_free(self, machine, server):
        program = Program(machine, BY_SIZE, "--stall-timeout=2s")
        program("""
            p, stream, result = put(A), new_stream(), pinned(bytes(SIZE))
            stop = spin(stream)
            launch(b'copy', result, p, SIZE, stream=stream)
            call('cuMemFreeAsync', p, stream)
            stop()
            call('cuMemFree', malloc(SIZE))""")
        assert program("digest(ctypes.string_at(result, SIZE))") == expected()
        assert readers(server) == [0]

    def test_after_a_capture_that_never_ends(self, machine, server):
        program = Program(machine)
        program("s = new_stream(); call('cuStreamBeginCapture', s, 2); call('cuStreamDestroy', s)")
        assert program("seen(put(A), SIZE)") == expected()
        assert readers(server) == [1]

    @pytest.mark.backends("stand-in")
    @pytest.mark.parametrize(
        "function",
        ["cuMemImportFromShareableHandle", "cuMemAddressReserve", "cuMemGetAllocationGranularity"],
    )
    def test_when_the_driver_refuses_to_share(self, machine, server, holder, function):
        program = Program(machine)
        with machine.fault(program, function, "fail"):
            assert program("seen(put(A), SIZE)") == expected()
        assert readers(server) == [1]
        assert f"{function} failed" in program.report()


@pytest.mark.backends("stand-in")
@pytest.mark.whole_gpu
def test_running_out_of_memory_is_an_error_and_loses_nothing(machine, server, holder):
    program = Program(machine)
    program("p, late, hog = put(A), malloc(SIZE), malloc(free_memory() - (1 << 20))")
    program("more = malloc(SIZE - 1)")
    assert program("attempt('cuMemcpyHtoD', late, data(1, SIZE), SIZE)") == OUT_OF_MEMORY
    assert program("attempt('cuMemsetD8', p, 0, 1)") == OUT_OF_MEMORY
    program("call('cuMemFree', hog); upload(late, data(1, SIZE))")
    assert program("seen(p, SIZE), seen(late, SIZE)") == [expected(), expected(1)]


@pytest.mark.parametrize(
    "wanted", ["put(data(2, size))", "scribble(malloc(size), b'x')", "malloc(size - 1)"]
)
@pytest.mark.whole_gpu
def test_what_earlier_processes_left_resident_gives_way(machine, server, wanted):
    size = 96 * MIB
    program, earlier = (Program(machine, f"--size={size}") for _ in range(2))
    earlier("put(data(1, size))", size=size)
    earlier.report()
    program("seen(put(A), SIZE); malloc(free_memory() - size // 2)", size=size)
    program(wanted)
    wait_until(lambda: 0 not in readers(server))


@pytest.mark.backends("stand-in")
def test_freeing_leaves_nothing_in_the_process(machine, server, holder):
    program = Program(machine)
    count = "cuda_driver.library().standInObjectCount(), descriptor_count()"
    program("call('cuMemFree', put(data(9, SIZE)))")
    before = program(count)
    program("""
        ps = [malloc(SIZE), put(A), put(data(1, SIZE)), upload(put(data(2, SIZE)), b'x')]
        ps.append(upload(malloc(SIZE), data(3, 100)))
        for p in ps:
            call('cuMemFree', p)""")
    assert program(count) == before
    wait_until(lambda: server.status().lease_count == 1)
