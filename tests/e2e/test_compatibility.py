"""What earlier releases compiled, stored and promised still works. See fixtures/make.py."""

import os
import shutil

import handles_pb2
import pytest
import streaming_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from harness import HOME, Lifeline, RemoteError, pb
from tenancy import configure

FIXTURES = HOME / "tests/fixtures"

pytestmark = pytest.mark.backends("host")
every_interface = pytest.mark.parametrize("number", [1])
every_state_format = pytest.mark.parametrize("number", [1, 2])


def output_of(machine, program):
    program = shutil.copy(FIXTURES / program, machine.directory)
    os.chmod(program, 0o700)
    return machine.run(program, environment={"LD_LIBRARY_PATH": HOME / "lib"}).stdout


@every_interface
def test_a_compiled_reader_of_the_board_runs(machine, server, number):
    machine.write("file.bin", bytes(65534) + b"page")
    assert output_of(machine, f"reader-{number}") == "65538\npage\neage\nINDEX_OUT_OF_RANGE\n"


@every_interface
def test_a_compiled_client_runs(machine, server, number):
    machine.write("file.bin", b"a file")
    assert output_of(machine, f"client-{number}") == (
        "file 1 host U8[4] file -\n" * 2
        + "if\nbuilt 1 host I8[5] built value\n4 5 DATASET_NOT_FOUND\n"
    )


@every_state_format
def test_a_state_directory_opens_whole(machine, start_server, state, reader, number):
    shutil.unpack_archive(FIXTURES / f"state-{number}.tar.gz", state, filter="data")
    flag, tenant = configure(machine, a={})
    server = start_server(flag, "--state-dir", state, "--return-timeout=0")

    file = server.call("GetDataset", name="file").dataset
    assert (file.version, file.pinned, file.priority) == (2, True, 3)
    assert (file.source.path.rpartition("/")[2], file.size) == ("file.bin", 6)
    # The registered file is gone, so only the stored digest shows that the new file is the same.
    assert server.register("file", machine.write("file.bin", b"second")).version == 2
    assert server.call("GetDataset", name="paged").dataset.cache_bytes == 4 << 20
    assert tenant.read("kept") == b"tenant"
    assert reader(
        """
        kept = resident.open("kept")
        keyed = resident.get_or_create("keyed", lambda: None, key=1, durable=True)
        text = (bytes_of(kept["rows"]) + bytes_of(keyed["data"])).decode()
        kept.version, kept.metadata, kept["rows"].shape, text"""
    ) == [2, {"note": "é"}, [2, 3], "secondfirst!"]
    assert server.register("removed", machine.write("other.bin", b"other")).version == 2
    folded = server.register("folded-000000000000", machine.directory / "other.bin")
    assert folded.version == (1 if number == 1 else 4)

    # The old receipt's memory is gone, so the test can only check that the server decodes it.
    with Lifeline(machine.socket) as lifeline:
        other = lifeline.redeem(server.call("Acquire", name="removed").segments[0].handle)
        with pytest.raises(RemoteError, match='cannot take "file" back'):
            lifeline.hand_back((state / "receipt").read_bytes(), other)
        os.close(other)


def test_opening_the_first_format_leaves_it_fit_for_a_rollback(start_server, state):
    shutil.unpack_archive(FIXTURES / "state-1.tar.gz", state, filter="data")
    before = (state / "catalog.sqlite").read_bytes()
    start_server("--state-dir", state).stop()
    assert (state / "catalog.sqlite").read_bytes() == before


def promises(file):
    def members(owner, of):
        return {(owner.name, member.SerializeToString()) for member in getattr(owner, of)}

    return set().union(
        *(members(message, "field") for message in file.message_type),
        *(members(enum, "value") for enum in file.enum_type),
        *(members(service, "method") for service in file.service),
    )


@every_interface
def test_the_protos_have_only_grown(number):
    old = FileDescriptorSet.FromString((FIXTURES / f"contract-{number}.binpb").read_bytes())
    for then, module in zip(old.file, (pb, handles_pb2, streaming_pb2), strict=True):
        now = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        assert now.package == then.package
        assert promises(then) - promises(now) == set()
