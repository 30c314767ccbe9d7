"""The `resident` command."""

import json
import os
import pty

import numpy
import pytest
from safetensors.numpy import save

from harness import wait_until


@pytest.fixture
def resident(machine, server):
    return lambda *arguments, **options: machine.run("resident", *arguments, **options)


def test_a_datasets_life(machine, server, resident, reader):
    weight = numpy.arange(6, dtype="f4").reshape(2, 3)
    machine.write("mön modèle.safetensors", save({"w": weight}, {"note": "a\x1b[2Jb"}))
    device = server.device[:12]

    registered = resident("register", "m", "mön modèle.safetensors", "--pin").stdout
    assert registered == f"m version 1: 1 tensor, 24 B, resident on {device}, pinned\n"

    pid = reader("data = resident.open('m'); os.getpid()")
    kind = "cuda-vmm" if machine.has_gpu else "host"
    row = resident("ls").stdout.splitlines()[1]
    assert row.split() == ["m", "1", "24", "B", "pinned", device, kind, "1"]
    shown = resident("show", "m").stdout
    assert f"(pid {pid})" in shown
    assert r"note = a\x1b[2Jb" in shown
    assert shown.splitlines()[-1].split() == ["w", "F32", "[2,", "3]", "24", "B"]
    assert resident("cat", "m", "w", text=False).stdout == weight.tobytes()

    assert f"pid {pid}" in resident("evict", "m", check=False).stderr
    reader("data.close()")
    assert resident("evict", "m").stdout.startswith("Freed")
    assert "absent" in resident("ls").stdout
    resident("rm", "m")
    assert json.loads(resident("ls", "--json").stdout)["datasets"] == []


def test_invisible_characters_never_reach_the_terminal(machine, resident):
    hidden = "\u202e\u2028\u2066\u200b\x9b\U000e0041"
    persian = "\u0645\u06cc\u200c\u0631\u0648\u0645"
    tensors = {f"w{hidden}": numpy.ones(1, "f4"), persian: numpy.ones(1, "f4")}
    machine.write(f"m{hidden}.safetensors", save(tensors, {"note": hidden}))
    outputs = [
        resident("prefetch", f"./m{hidden}.safetensors").stdout,
        resident("register", "m", f"m{hidden}.safetensors", "--json").stdout,
        resident("ls").stdout,
        resident("verify", f"m{hidden}", check=False).stderr,
        shown := resident("show", "m").stdout,
        as_json := resident("show", "m", "--json").stdout,
    ]
    assert all(output and set(output).isdisjoint(hidden) for output in outputs)
    assert r"note = \xe2\x80\xae\xe2\x80\xa8" in shown
    assert persian in shown
    assert persian in as_json
    assert json.loads(as_json)["metadata"] == {"note": hidden}
    assert {tensor["name"] for tensor in json.loads(as_json)["tensors"]} == set(tensors)


def test_json_has_the_protos_names_and_plain_numbers(machine, resident):
    machine.write("a.npy", b"not npy")
    reply = resident("register", "a", "./a.npy", "--format", "raw", "--lazy", "--json").stdout
    shown = json.loads(resident("show", "a", "--json").stdout)
    assert json.loads(reply)["dataset"] == shown["dataset"]
    assert shown["dataset"]["source"] == {
        "path": f"{machine.directory}/a.npy",
        "format": "FORMAT_RAW",
    }
    assert shown["tensors"] == [
        {"name": "data", "dtype": "U8", "shape": [7], "strides": [], "offset": 0, "size": 7}
    ]


def test_cat_streams_across_segments(resident, blob):
    assert resident("cat", "blob", text=False).stdout == blob.data


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", "nope"], 'no dataset is called "nope"'),
        (["cat", "blob", "nope"], 'no tensor "nope"'),
        (["register", "a b", "blob.bin"], "cannot be a dataset's name"),
        (["register", "a", "new\nline 100%"], r"new\x0aline 100%"),
        (["register", "a", b"\xff"], "UTF-8"),
        (["register", "a"], "SOURCE is required"),
        (["register", "a", "blob.bin", "--device", "GPU-z"], 'no device "GPU-z"'),
        (["frobnicate"], "frobnicate"),
        (["ls", "--socket", "elsewhere"], "no server answers"),
    ],
)
def test_a_failure_is_status_1_and_one_line(resident, blob, arguments, cause):
    result = resident(*arguments, check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr


def test_doctor_and_stop(machine, server, resident):
    assert all(check["ok"] for check in json.loads(resident("doctor", "--json").stdout)["checks"])
    resident("stop")
    assert not machine.socket.exists()
    assert server.process.wait() == 0
    assert "No server is running" in resident("stop").stdout
    assert resident("doctor", check=False).stdout.startswith("PROBLEM")


@pytest.mark.backends("stand-in")
def test_a_terminal_shows_progress(machine, server, make_blob):
    screen, terminal = pty.openpty()
    with machine.fault(server.process, "cuMemcpyHtoDAsync", "hang"):
        command = ["resident", "register", "blob", make_blob("blob.bin").path]
        process = machine.start(command, stderr=terminal)
        wait_until(lambda: b".] 0 B of 9.0 MiB" in os.read(screen, 4096))
    assert process.wait() == 0
    os.close(screen)
    os.close(terminal)


@pytest.mark.backends("host")
def test_doctor_says_why_a_socket_is_out_of_reach(machine, server):
    def doctor(path):
        result = machine.run("resident", "--socket", path, "doctor", check=False)
        assert result.returncode == 1
        return result.stdout

    (machine.directory / "alone").hardlink_to(machine.socket)
    assert "Mount their whole directory" in doctor("alone")
    assert "is a directory" in doctor(machine.directory)
    assert "there is no socket at" in doctor("misspelled")
    server.kill()
    assert "has stopped" in doctor(machine.socket)


@pytest.mark.backends("host")
def test_doctor_checks_paths_and_registers_nothing(machine, server, make_blob):
    assert "the server can load" in machine.run("resident", "doctor", make_blob("a").path).stdout
    machine.write("bad.npy", b"<html>")
    result = machine.run("resident", "doctor", "bad.npy", "missing", check=False)
    assert "found 2 problems" in result.stderr
    assert (server.status().load_count, len(server.call("ListDatasets").datasets)) == (0, 0)
