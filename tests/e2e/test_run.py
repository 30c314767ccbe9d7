"""`resident run`, --suggest, and the shim under a bare LD_PRELOAD."""

import os
import signal
import subprocess
import sys

import numpy
import pytest
import safetensors.numpy

from harness import HOME, PATIENCE, together, wait_until
from shimmed import BY_SIZE, SIZE, Program, expected, readers

RUN = ["resident", "run", BY_SIZE, "--"]
NOTHING = "resident: shared nothing; the flags select no allocation that it made\n"
pytestmark = pytest.mark.shim
with_a_driver = pytest.mark.backends("stand-in", "gpu")


def test_arguments_streams_and_status_pass_through(machine):
    script = 'printf "%s|" "$@"; echo problem >&2; exit 7'
    for dashes in (["--"], []):
        command = [
            *RUN[:-1],
            *dashes,
            "sh",
            "-c",
            script,
            "sh",
            "--size",
            "a b",
            "--help",
            "--",
            "",
        ]
        result = machine.run(*command, check=False)
        assert (result.returncode, result.stdout) == (7, "--size|a b|--help|--||")
        assert result.stderr == "problem\n" + NOTHING


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP])
def test_a_signal_reaches_the_program_and_its_death_is_passed_on(machine, sent):
    code = (
        f"import signal; signal.signal({sent}, signal.SIG_DFL); print(flush=True); signal.pause()"
    )
    process = machine.start(
        [*RUN, sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.readline()
    process.send_signal(sent)
    assert process.communicate(timeout=PATIENCE)[1] == NOTHING
    assert process.returncode == -sent


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--size=1,048,576"], '--size: "1,048,576" is not a size'),
        (["--min-size=big"], '"big" is not a size'),
        ([BY_SIZE, "--stall-timeout=5"], '"5" is not a duration'),
        (["--share", ""], "value is empty"),
        (["--trust=tabel"], 'no dataset is called "tabel"'),
        (["--share=two"], '"two" has 2 tensors'),
    ],
)
def test_a_mistake_in_the_flags_stops_it_before_the_program(machine, server, flags, message):
    two = safetensors.numpy.save({"a": numpy.ones(1), "b": numpy.ones(1)})
    server.register("two", machine.write("two.safetensors", two), lazy=True)
    result = machine.run("resident", "run", *flags, "--", "echo", "ran", check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr


def test_a_program_that_is_missing_is_status_127(machine):
    result = machine.run(*RUN, "./absent", check=False)
    assert result.returncode == 127
    assert 'cannot run "./absent"' in result.stderr


@with_a_driver
def test_a_server_starts_by_itself(machine):
    own = {"RESIDENT_SOCKET": None}
    try:
        programs = [Program(machine, environment=own) for _ in range(2)]
        assert together(programs, "seen(put(A), SIZE)") == [expected()] * 2
        assert "9.0 MiB saved" in machine.run("resident", "ls", environment=own).stdout
    finally:
        machine.run("resident", "stop", environment=own)


@with_a_driver
def test_one_line_covers_all_its_processes_even_killed_ones(machine, server):
    code = f"from cuda_program import *; start(); put(data(0, {SIZE}))"
    code += "; import os; os.kill(os.getpid(), 9)"
    script = '{ "$@"; "$@"; } 2>/dev/null; true'
    report = machine.run(*RUN, "sh", "-c", script, "sh", sys.executable, "-c", code).stderr
    assert report.count("\n") == 1
    assert "loaded" in report
    assert "every byte compared" in report


@with_a_driver
@pytest.mark.parametrize(
    ("variables", "report"),
    [
        ({"RESIDENT_SIZE": f" 1 GiB, {SIZE}\r\n"}, "resident: shared 9.0 MiB"),
        (
            {"RESIDENT_MIN_SIZE": "lots"},
            'resident: shared nothing; --min-size (RESIDENT_MIN_SIZE): "lots"',
        ),
        ({"RESIDENT_SHARE": "absent"}, "resident: shared nothing; --share absent has no effect"),
        ({"RESIDENT_SUGGEST": "1"}, f"resident: use --size {SIZE} to save"),
        ({}, "resident: shared nothing; set RESIDENT_SHARE"),
    ],
)
def test_preloading_takes_environment_variables(machine, server, variables, report):
    preload = f"{os.environ.get('LD_PRELOAD', '')} {HOME}/lib/libresident_shim.so"
    program = Program(machine, prefix=[], environment={"LD_PRELOAD": preload} | variables)
    assert program("seen(put(A), SIZE)") == expected()
    assert program.report().startswith(report)


@with_a_driver
@pytest.mark.parametrize("end", ["exit", "free", "release", "SIGINT", "SIGTERM", "SIGKILL"])
def test_suggest_finds_the_uploads_that_stay_unchanged(machine, server, end):
    program = Program(machine, "--suggest", start_new_session=True)
    program("""
        import signal
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        kept = [put(A), upload_pieces(malloc(4 << 20), data(1, 4 << 20), 1 << 20)]
        changed, same_size = put(data(2, 3 << 20)), put(data(3, 3 << 20))
        zeros, output = put(bytes(5 << 20)), malloc(SIZE)
        assert scribble(changed + 77, b'xx') == scribble(output, b'x') == 0""")
    if end == "free":
        program("[call('cuMemFree', p) for p in (*kept, changed)]")
    if end == "release":
        program("call('cuDevicePrimaryCtxRelease', 0)")
    if end == "SIGKILL":  # Only the regular checks can notice.
        file = program("os.environ['RESIDENT_INTERNAL_REPORT']")
        wait_until(lambda: "a kernel wrote" in (machine.directory / file).read_text())
    if end.startswith("SIG"):
        os.kill(-program.process.pid if end == "SIGINT" else program.pid, getattr(signal, end))
        assert program.process.wait(PATIENCE) == -getattr(signal, end)
    assert program.process.communicate(timeout=PATIENCE)[1] == (
        f"resident: use --size {SIZE} --size 4MiB to save 13.0 MiB "
        "for each process after the first; unsafe: 3.0 MiB (a kernel wrote to it); "
        "cannot be shared: 5.0 MiB (it is a constant fill)"
        + (
            "; a process ended before the final check, so its last writes may have been missed"
            * (end == "SIGKILL")
        )
        + "\n"
    )
    assert readers(server) == []


@pytest.mark.backends("stand-in")
def test_suggest_tells_gpus_apart_and_counts_only_what_is_there_at_once(machine):
    program = Program(machine, "--suggest", environment={"CUDA_VISIBLE_DEVICES": "0,1"})
    program("for step in range(3): call('cuMemFree', put(data(step, 32 << 20)))")
    program("put(A), put(data(1, SIZE)); start(1); scribble(put(A), b'xx')")
    assert program.report() == (
        "resident: use --size 32MiB to save 32.0 MiB for each process after the first; "
        "unsafe: 9.0 MiB (a kernel wrote to it)\n"
    )


@with_a_driver
def test_suggest_gives_flags_that_share_two_equal_matrices(machine, server):
    program = Program(machine, "--suggest")
    program("put(A), put(A)")
    assert program.report() == (
        f"resident: use --size {SIZE} --duplicates to save 18.0 MiB "
        "for each process after the first\n"
    )
    programs = [Program(machine, BY_SIZE, "--duplicates") for _ in range(2)]
    both = "[seen(p, SIZE) for p in ps]"
    assert together(programs, f"ps = put(A), put(A); {both}") == [[expected()] * 2] * 2
    assert readers(server) == [4]
    assert programs[0](f"upload(ps[0], data(1, SIZE)); {both}") == [expected(1), expected()]
    assert programs[1](both) == [expected()] * 2


@with_a_driver
def test_suggest_leaves_equal_scratch_buffers_private(machine):
    program = Program(machine, "--suggest")
    program("put(data(1, SIZE)), put(A); scribble(put(A), b'xx')")
    assert program.report() == (
        f"resident: use --size {SIZE} to save 9.0 MiB for each process after the first; "
        "cannot be shared: 18.0 MiB in 2 allocations (the process has the same bytes twice)\n"
    )
