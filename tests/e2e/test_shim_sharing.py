"""The ways in which real programs upload, each of which ends in one copy."""

import re
import time

import numpy
import pytest

from cuda_program import data, digest
from harness import MIB, together, wait_until
from shimmed import BY_SIZE, SIZE, Program, expected, readers

pytestmark = [pytest.mark.shim, pytest.mark.backends("stand-in", "gpu")]

PATTERNS = {
    "one copy": "p = put(A)",
    "any direction": "p = malloc(SIZE); call('cuMemcpy', p, A, SIZE)",
    "per-thread stream": """
        p = malloc(SIZE)
        assert find('cuMemcpyHtoD', flags=2)(as_word(p), A, as_word(SIZE)) == 0""",
    "pieces": "p = upload_pieces(malloc(SIZE), A, 3_000_001)",
    "pieces, last first": """
        p = malloc(SIZE)
        for at in reversed(range(0, SIZE, 1 << 20)):
            upload(p + at, A[at : at + (1 << 20)])""",
    "cleared first": """
        p = malloc(SIZE)
        call('cuMemsetD8', p, 0, SIZE)
        upload_pieces(p, A, 1 << 20)""",
    "a reused pinned buffer": """
        p, stream, staging = malloc(SIZE), new_stream(), pinned(bytes(1 << 20))
        for at in range(0, SIZE, 1 << 20):
            piece = A[at : at + (1 << 20)]
            # Only the stream's earlier work puts the bytes into the buffer.
            call('cuMemcpyAsync', staging, put(piece), len(piece), stream)
            call('cuMemcpyHtoDAsync', p + at, staging, len(piece), stream)
        call('cuStreamSynchronize', stream)""",
    "allocations first": """
        before, p, after = malloc(SIZE), malloc(SIZE), malloc(SIZE)
        upload(p, A)
        assert scribble(before, b'x') == scribble(after, b'x') == 0""",
    "initialised by a kernel": """
        p = malloc(SIZE)
        launch(b'copy', p, pinned(bytes(SIZE)), SIZE)
        upload(p, A)""",
    "initialised by a kernel, then pieces": """
        p = malloc(SIZE)
        launch(b'copy', p, pinned(bytes(SIZE)), SIZE)
        upload_pieces(p, A, 1 << 21)""",
    "asked about first": """
        p = malloc(SIZE)
        assert attribute(p, MEMORY_TYPE) == 2
        upload(p, A)""",
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_two_processes_share_one_copy(machine, server, pattern):
    programs = [Program(machine), Program(machine)]
    for program in programs:
        program(PATTERNS[pattern])
        assert program("seen(p, SIZE)") == expected()
    assert readers(server) == [2]
    assert re.match(r"resident: shared 9.0 MiB \(upload-\w+, loaded\)", programs[0].report())
    assert "every byte compared)" in programs[1].report()


@pytest.mark.whole_gpu
def test_processes_that_start_together_take_the_memory_once(machine, server):
    size = 64 * MIB + 5
    programs = [Program(machine, "--min-size=32MiB", "--stall-timeout=1m") for _ in range(4)]
    together(programs, "B = data(1, size); seen(put(A), SIZE)", size=size)
    before = server.used_memory()
    assert together(programs, "seen(put(B), size)") == [expected(1, size=size)] * 4
    assert 66 * MIB <= server.used_memory() - before < 2 * size
    assert server.status().load_count == 1
    assert re.search(
        r"upload-\w+ +1 +64.0 MiB +resident .* 4", machine.run("resident", "ls").stdout
    )


@pytest.mark.parametrize("gap", [0, 100])
def test_pieces_with_padding_before_and_between_them(machine, server, gap):
    want = bytearray(data(0, SIZE))
    want[1001:1008], want[4 * MIB : 4 * MIB + 512] = b"\7" * 7, b"\1\2" * 256
    for program in [Program(machine), Program(machine)]:
        program(
            """
            p = malloc(SIZE)
            call('cuMemsetD16Async', p + (4 << 20), 0x0201, 256, 0)
            upload_pieces(p, A, SIZE, 0, 1001)
            call('cuMemsetD8', p + 1001, 7, 7)
            upload_pieces(p, A, SIZE, 1008, 4 << 20)
            upload_pieces(p, A, SIZE, (4 << 20) + 512, SIZE - gap)""",
            gap=gap,
        )
        assert program("seen(p, SIZE - gap)") == digest(want[: SIZE - gap])
    assert readers(server) == [2]


def test_threads_that_upload_pieces_in_any_order(machine, server):
    for first in (2, 0, 4):
        program = Program(machine)
        program(
            """
            import threading
            p, turns = malloc(SIZE), [threading.Event() for _ in range(6)]
            def work(turn):
                call('cuCtxSetCurrent', context)
                at = (first + turn) % 5 << 21
                turns[turn].wait()
                upload(p + at, A[at : at + (1 << 21)])
                turns[turn + 1].set()
                turns[5].wait()
            threads = [threading.Thread(target=work, args=[turn]) for turn in range(5)]
            for thread in threads:
                thread.start()
            turns[0].set()
            for thread in threads:
                thread.join()""",
            first=first,
        )
        assert program("seen(p, SIZE)") == expected()
    assert readers(server) == [3]


def test_threads_that_each_upload_and_launch(machine, server):
    programs = [Program(machine, BY_SIZE, "--stall-timeout=1m") for _ in range(2)]
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def work(seed):
            call('cuCtxSetCurrent', context)
            return seen(put(data(seed, SIZE)), SIZE)
        list(ThreadPoolExecutor(6).map(work, range(6)))"""
    assert together(programs, code) == [[expected(seed) for seed in range(6)]] * 2
    assert readers(server) == [2] * 6


def test_ranks_that_meet_at_a_barrier_between_pieces(machine, server):
    ranks = [Program(machine, BY_SIZE, "--stall-timeout=2s") for _ in range(3)]
    together(ranks, "p = malloc(SIZE)")
    for start in range(0, SIZE, 4 * MIB):
        together(ranks, "upload(p + at, A[at : at + (4 << 20)])", at=start)
    assert together(ranks, "seen(p, SIZE)") == [expected()] * 3
    assert readers(server) == [3]


def test_two_processes_that_fill_two_allocations_in_opposite_orders(machine, server):
    programs = [Program(machine, BY_SIZE, "--stall-timeout=1h") for _ in range(2)]
    for seed, program in enumerate(programs):
        program("mine = [(malloc(SIZE), data(s, SIZE)) for s in (seed, 1 - seed)]", seed=seed)
        program("upload(mine[0][0], mine[0][1][:1000])")
    together(programs, "upload(mine[1][0], mine[1][1][:1000])")
    together(programs, "[upload(p + 1000, contents[1000:]) for p, contents in reversed(mine)]")
    for seed, program in enumerate(programs):
        assert program("[seen(p, SIZE) for p, _ in mine]") == [expected(seed), expected(1 - seed)]
    assert readers(server) == [2, 2]


def test_a_reader_waits_for_as_long_as_the_loader_makes_progress(machine, server):
    loader, reader = Program(machine), Program(machine, BY_SIZE, "--stall-timeout=1500ms")
    loader("p = malloc(SIZE); upload(p, A[:1000])")
    reader.send("p = malloc(SIZE); upload(p, A[:1000])")
    loader("""
        import time
        for at in range(1000, SIZE, 300_000):
            time.sleep(0.1)
            upload(p + at, A[at : at + 300_000])""")
    reader.receive()
    assert readers(server) == [2]  # It has no private memory.
    assert reader("upload(p + 1000, A[1000:]); seen(p, SIZE)") == expected()


def test_a_registered_dataset_stands_in_for_equal_uploads(machine, server):
    numpy.save(machine.directory / "table.npy", numpy.frombuffer(data(0, SIZE), "u1"))
    server.register("table", machine.directory / "table.npy", lazy=True)
    whole, pieces = Program(machine, "--share=table"), Program(machine, "--share=table")
    assert whole("seen(put(A), SIZE)") == expected()
    assert pieces("seen(upload_pieces(malloc(SIZE), A, 2_500_000), SIZE)") == expected()
    assert whole("seen(put(data(1, SIZE)), SIZE)") == expected(1)
    assert readers(server) == [2]
    assert whole.report() == (
        "resident: shared 9.0 MiB (table, every byte compared); "
        'not shared: 9.0 MiB (its bytes differ from "table")\n'
    )


def test_trust_compares_only_samples_and_covers_one_allocation(machine, server):
    server.register("table", machine.write("table.bin", data(0, SIZE)))
    program = Program(machine, "--trust=table")
    for flipped in (0, SIZE // 2, SIZE - 1):
        assert program("seen(put(data(0, SIZE, at)), SIZE)", at=flipped) == expected(0, flipped)
    unsampled = "seen(put(data(0, SIZE, 5000)), SIZE)"
    assert program(unsampled) == expected()  # The risk that its help names.
    assert program(unsampled) == expected(0, 5000)
    assert "shared 9.0 MiB (table, samples compared)" in program.report()


class TestFileMappings:
    MAP = """
        import mmap, numpy
        file = open('table.bin', 'rb')
        view = numpy.frombuffer(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ), 'u1')
        libc = ctypes.CDLL(None)"""

    @pytest.fixture
    def path(self, machine, server):
        kind = machine.run("stat", "--file-system", "--format=%T", ".").stdout.strip()
        if kind not in ("ext2/ext3", "xfs"):
            pytest.skip(f"mappings on {kind} may be read in full")
        path = machine.directory / "table.bin"
        path.write_bytes(data(0, SIZE))
        wait_until(lambda: time.time() > path.stat().st_ctime + 0.1)
        return path

    def run(self, machine, change="0", flags=2):
        program = Program(machine)
        program(self.MAP, flags=flags)
        program(change)
        return program("seen(put(view), SIZE)"), program.report()

    @pytest.mark.parametrize("flags", [1, 2], ids=["shared", "private"])
    def test_an_unchanged_file_is_not_read_again(self, machine, path, flags):
        assert "loaded" in self.run(machine, flags=flags)[1]
        found, report = self.run(machine, flags=flags)
        assert (found, "the same file" in report) == (expected(), True)

        assert Program(machine)("seen(put(A), SIZE)") == expected()
        path.touch()
        assert "every byte compared" in self.run(machine, flags=flags)[1]

    def test_a_modified_page_is_noticed(self, machine, path):
        self.run(machine)
        change = """
            start = as_word(view.ctypes.data)
            libc.mprotect(start, SIZE, 3)
            ctypes.memset(start.value + 5000, A[5000] ^ 1, 1)
            libc.mprotect(start, SIZE, 1)"""
        assert self.run(machine, change)[0] == expected(0, 5000)

    def test_a_write_through_an_old_mapping_is_noticed(self, machine, path):
        writer = numpy.memmap(path, mode="r+")
        writer[5000] += 0  # The page is dirty now, so writing it again would leave no trace.
        wait_until(lambda: time.time() > path.stat().st_ctime + 0.1)
        self.run(machine)
        writer[5000] ^= 1
        assert self.run(machine)[0] == expected(0, 5000)
