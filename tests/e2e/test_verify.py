"""Verify finds a replica that differs from its digest, and nobody new gets that one."""

import os
import shutil

import pytest
import residency_pb2 as pb

from harness import MIB, Reader, RemoteError

on_gpu = pytest.mark.backends("stand-in", "gpu")

# As a reader that means to: it asks the driver for write access.
DAMAGE = "cuda_driver.use_device(0); cuda_driver.overwrite(data['data'].address, 4 << 20, at)"


def states(server, name="blob"):
    return sorted(each.state for each in server.call("GetDataset", name=name).dataset.replicas)


def test_an_intact_replica_and_an_absent_one(machine, server, blob):
    (verdict,) = server.call("Verify", name="blob").verdicts
    assert verdict.replica.state == pb.REPLICA_STATE_RESIDENT
    assert (verdict.damaged_bytes, verdict.unchecked_bytes) == (0, 0)
    assert machine.run("resident", "verify", "blob").stdout.endswith(": intact.\n")
    server.call("Evict", name="blob")
    assert "nothing to check" in machine.run("resident", "verify", "blob").stdout
    with pytest.raises(RemoteError, match="DATASET_NOT_FOUND"):
        server.call("Verify", name="other")


@on_gpu
def test_a_damaged_replica_is_replaced_for_new_readers(machine, start_server, server, blob, reader):
    reader("data = resident.open('blob')")
    one_copy = server.status().devices[0].resident_bytes
    reader(DAMAGE, at=3 * MIB)

    result = machine.run("resident", "verify", "blob", check=False)
    assert result.returncode == 1
    assert f"damaged within 2.0 MiB, from the block at byte {2 * MIB}. New" in result.stdout
    assert states(server) == [pb.REPLICA_STATE_RESIDENT, pb.REPLICA_STATE_DAMAGED]
    assert Reader(machine)("digests(resident.open('blob'))") == blob.digests

    server.kill()
    server = start_server("--return-timeout=0")
    server.await_leases(1)
    assert server.read("blob") == blob.data
    assert states(server) == [pb.REPLICA_STATE_RESIDENT, pb.REPLICA_STATE_DAMAGED]
    reader("data.close()")
    assert server.status().devices[0].resident_bytes == one_copy


@on_gpu
def test_it_is_not_handed_out_though_its_source_has_gone(server, blob, reader):
    reader("data = resident.open('blob')")
    reader(DAMAGE, at=0)
    os.remove(blob.path)
    (verdict,) = server.call("Verify", name="blob").verdicts
    assert (verdict.damaged_bytes, verdict.reload_reason) == (2 * MIB, "SOURCE_NOT_FOUND")
    with pytest.raises(RemoteError, match="SOURCE_NOT_FOUND"):
        server.call("Acquire", name="blob")


@on_gpu
def test_built_data_is_compared_with_the_first_reading_and_built_again(machine, server, reader):
    get = "data = resident.get_or_create('t', lambda: numpy.arange(1 << 20), key=1); digests(data)"
    expected = reader("import numpy; " + get)
    (name,) = server.names()
    assert server.call("Verify", name=name).verdicts[0].unchecked_bytes == 8 * MIB
    reader(DAMAGE, at=0)
    assert server.call("Verify", name=name).verdicts[0].damaged_bytes == 2 * MIB
    assert Reader(machine)("import numpy; " + get) == expected


@on_gpu
def test_a_large_load_is_hashed_on_the_gpu_as_on_the_host(start_server, make_blob, reader):
    server, blob = start_server("--max-segment-size=1GiB"), make_blob("blob.bin", 65 * MIB)

    def digest(name, device):
        server.register(name, shutil.copy(blob.path, f"{blob.path}.{name}"), device=device)
        reply = server.call("Acquire", name=name, device=device, with_digest=True)
        server.call("Release", lease_id=reply.lease.id)
        return reply.digest.hashes

    assert digest("gpu", server.device) == digest("host", "host")
    assert reader("digests(resident.open('gpu', gpu_bytes=6 << 20))") == blob.digests
    server.await_leases(0)
    server.call("Evict", name="gpu")
    with open(f"{blob.path}.gpu", "r+b") as file:
        file.seek(40 * MIB)
        file.write(b"changed")
    for how in ("open('gpu')", "open_early('gpu').wait()"):
        with pytest.raises(RemoteError, match="SOURCE_CHANGED"):
            reader(f"resident.{how}")
