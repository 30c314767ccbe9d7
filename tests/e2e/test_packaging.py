"""The ways to put Resident on a machine: the image, the unit, the wheel and the bundle's files."""

import json
import re
import shlex
import signal
import socket
import stat

import pytest

from harness import HOME, PATIENCE, Reader, wait_until

UNIT = HOME / "share/resident.service"


@pytest.mark.tools
@pytest.mark.backends("stand-in")
@pytest.mark.parametrize("transport", ["oci-archive", "docker-archive"])
def test_an_engine_reads_the_image(machine, transport):
    image = f"{transport}:{HOME / 'deploy/resident-image.tar'}"
    skopeo = ["skopeo", "--insecure-policy", f"--tmpdir={machine.directory}"]
    machine.run(*skopeo, "copy", image, "dir:copy")  # This checks every digest.
    config = json.loads(machine.run(*skopeo, "inspect", "--config", "dir:copy").stdout)
    assert config["config"]["User"] == "65532:65532"


@pytest.mark.tools
@pytest.mark.backends("stand-in")
def test_systemd_accepts_the_unit(machine):
    unit = machine.write(UNIT.name, UNIT.read_bytes().replace(b"/opt/resident", bytes(HOME)))
    result = machine.run("systemd-analyze", "verify", "--man=no", unit)
    assert UNIT.name not in result.stderr
    dump = machine.run(
        *("systemd-analyze", "verify", "--man=no", unit), environment={"SYSTEMD_LOG_LEVEL": "debug"}
    )
    assert "TimeoutStartSec: infinity" in dump.stdout  # It waits for a missing file for ever.


@pytest.mark.backends("host")
@pytest.mark.parametrize("abstract", [False, True])
def test_the_units_command_tells_systemd_once_the_data_is_resident(machine, make_blob, abstract):
    settings = UNIT.read_text().replace("\\\n", "").splitlines()
    (line,) = (line for line in settings if line.startswith("ExecStart="))
    line = line.removeprefix("ExecStart=").replace("/opt/resident", str(HOME))
    for directory in ("/etc/resident", "/run/resident", "/var/lib/resident"):
        line = line.replace(directory, str(machine.directory))
    machine.write("config.yaml", b"datasets: {a: a.bin}")
    path = machine.directory / "resident.sock"
    address = f"{machine.directory}/notify"

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" * abstract + address)
        environment = {"NOTIFY_SOCKET": "@" * abstract + address}
        server = machine.start(shlex.split(line.replace(":9745", ":0")), environment)
        ready = ["resident", "--socket", path, "ready"]
        wait_until(lambda: "does not exist" in machine.run(*ready, check=False).stderr)
        with pytest.raises(BlockingIOError):
            manager.recv(99, socket.MSG_DONTWAIT)

        (machine.directory / make_blob("partial").path).rename(machine.directory / "a.bin")
        manager.settimeout(PATIENCE)
        assert manager.recv(99) == b"READY=1"
    machine.run(*ready)
    for name in (path, path.with_name("resident.sock.handles")):
        assert stat.S_IMODE(name.stat().st_mode) == 0o660
    server.send_signal(signal.SIGTERM)
    assert server.wait(PATIENCE) == 0


@pytest.mark.backends("host")
def test_an_installed_copy_works_and_can_be_replaced_under_a_reader(machine, server, blob):
    copy = machine.directory / "volume/resident"
    machine.run("resident", "install", copy)
    reader = Reader(machine, environment={"PYTHONPATH": copy / "python"})
    assert reader("data = resident.open('blob'); resident.__file__").startswith(str(copy))

    machine.run(copy / "bin/resident", "ready", "blob")
    machine.run("resident", "install", copy)
    assert reader("digests(resident.open('blob'))") == blob.digests
    assert "cannot install" in machine.run("resident", "install", blob.path, check=False).stderr


PROGRAM = b"""
#include <iostream>
#include <resident.hpp>
int main() { std::cout << resident::Client().Acquire("blob", {.device = "cpu"})["data"].size; }
"""
CMAKE_PROJECT = b"""
cmake_minimum_required(VERSION 3.16)
project(app CXX)
set(CMAKE_CXX_STANDARD 20)
find_package(resident 0.1 REQUIRED)
add_executable(app app.cc)
target_link_libraries(app PRIVATE resident::resident)
"""


@pytest.mark.tools
@pytest.mark.backends("stand-in")
@pytest.mark.parametrize("tool", ["cmake", "pkg-config"])
def test_an_outside_project_takes_only_libresident_from_the_bundle(machine, server, blob, tool):
    bundle = machine.directory / "bundle"
    machine.run("resident", "install", bundle)
    machine.write("app.cc", PROGRAM)
    if tool == "cmake":
        machine.write("CMakeLists.txt", CMAKE_PROJECT)
        machine.run("cmake", f"-DCMAKE_PREFIX_PATH={bundle}", ".")
        machine.run("cmake", "--build", ".")
    else:
        search = {"PKG_CONFIG_PATH": bundle / "lib/pkgconfig"}
        flags = machine.run("pkg-config", "--cflags", "--libs", "resident", environment=search)
        machine.run("g++", "-std=c++20", "app.cc", "-o", "app", *flags.stdout.split())
    assert machine.run("./app").stdout == str(len(blob.data))
    linked = dict(re.findall(r"(\S+) => (\S+)", machine.run("ldd", "app").stdout))
    assert "libstdc++.so.6" in linked
    assert [name for name, path in linked.items() if str(bundle) in path] == ["libresident.so.1"]


@pytest.mark.tools
@pytest.mark.backends("stand-in")
@pytest.mark.parametrize("program", ["resident", "residentd"])
def test_the_man_page_renders_and_has_every_option(machine, program):
    page = HOME / f"share/man/man1/{program}.1"
    rendered = machine.run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", page)
    assert rendered.stderr == ""
    own = machine.run(program, "--help").stdout
    commands = re.findall(r"^  (\w+) ", own.partition("SUBCOMMANDS:")[2], re.M)
    assert ("prune" in commands) == (program == "resident")
    helps = own + "".join(machine.run(program, command, "--help").stdout for command in commands)
    for word in {*commands, *re.findall(r"--[a-z-]+", helps)} - {"--help"}:
        assert word in rendered.stdout


@pytest.mark.frameworks
@pytest.mark.backends("host", "gpu")
def test_the_wheel_alone_is_enough(machine):
    (wheel,) = (HOME / "deploy").glob("*.whl")
    machine.run("python3", "-m", "venv", "--without-pip", "venv")
    alone = {"PYTHONPATH": None, "RESIDENT_SOCKET": None, "PATH": machine.directory / "venv/bin"}
    pip = ["python3", "-m", "pip", "--python=venv", "install", "--no-index", wheel]
    machine.run(*pip, environment={"PYTHONPATH": None})
    machine.write("table.bin", b"bytes")
    code = "import resident; resident.prefetch('table.bin'); print(resident.open('table.bin'))"
    try:
        assert "5 bytes" in machine.run("venv/bin/python", "-c", code, environment=alone).stdout
        assert "table.bin" in machine.run("resident", "ls", environment=alone).stdout
        machine.run("resident", "run", "--min-size=1MiB", "/bin/true", environment=alone)
        plugin = "import importlib.metadata as m; print(*m.distribution('resident').entry_points)"
        listed = machine.run("venv/bin/python", "-c", plugin, environment=alone).stdout
        assert "vllm.general_plugins" in listed
        assert "sglang.srt.plugins" in listed
        about = "import importlib.metadata as m; print(m.metadata('resident')['Description'])"
        assert machine.run("venv/bin/python", "-c", about, environment=alone).stdout.startswith(
            "# Resident"
        )
        assert (
            "table.bin"
            in machine.run("venv/bin/python", "-m", "resident", "ls", environment=alone).stdout
        )
    finally:
        machine.run("resident", "stop", environment=alone)
    assert (
        machine.run("residentd", "--version", environment=alone).stdout.strip()
        == wheel.name.split("-")[1]
    )


@pytest.mark.frameworks
@pytest.mark.backends("host", "gpu")
@pytest.mark.parametrize("place", [0, 3])
def test_it_imports_before_and_after_torch_grpcio_and_protobuf(server, blob, machine, place):
    modules = ["torch", "grpc", "google.protobuf.descriptor_pb2"]
    modules.insert(place, "resident")
    code = f"import {', '.join(modules)}; print(resident.open('blob').torch()['data'][0].item())"
    assert machine.run("python3", "-c", code).stdout == f"{blob.data[0]}\n"
