"""The right GPU, whatever each process calls it."""

import os

import pytest

from harness import Reader, RemoteError

two_gpus = pytest.mark.backends("stand-in")


def seeing(devices):
    return {"environment": {"CUDA_VISIBLE_DEVICES": devices}}


@two_gpus
def test_a_reader_gets_its_own_ordinal_and_its_current_device(machine, start_server, make_blob):
    server = start_server(**seeing("0,1"))
    first, second, _ = server.devices
    blob = make_blob("blob.bin")
    server.register("blob", blob.path, device=first)
    reader = Reader(machine, **seeing("1,0"))

    reader("data = resident.open('blob', device=uuid)", uuid=first)
    assert reader("data.device, data['data'].__dlpack_device__()") == ["cuda:1", [2, 1]]
    assert reader("digests(data)") == blob.digests
    assert reader("resident.open('blob').device") == "cuda:1"  # Now its current one.
    assert server.status().load_count == 1

    assert reader("digests(resident.open('blob', device=0))") == blob.digests
    replicas = server.call("GetDataset", name="blob").dataset.replicas
    assert [replica.device for replica in replicas] == [first, second]


@two_gpus
def test_several_gpus_need_a_choice(machine, start_server):
    server = start_server(**seeing("0,1"))
    first, second, _ = server.devices
    path = machine.write("x", b"x")
    with pytest.raises(RemoteError, match=f"DEVICE_AMBIGUOUS.*{first} or {second}"):
        server.register("x", path)
    machine.run("resident", "register", "x", path, "--device", "all")
    machine.run("resident", "evict", "x", "--device", first[:6])
    assert [r.device for r in server.call("GetDataset", name="x").dataset.replicas] == [second]


@two_gpus
def test_a_reader_on_another_gpu_is_told_both(machine, server, blob):
    reader = Reader(machine, **seeing("1"))
    with pytest.raises(RemoteError, match=f"DEVICE_NOT_FOUND.*GPU-bbbb.*{server.device}"):
        reader("resident.open('blob')")
    with pytest.raises(RemoteError, match=f"DEVICE_NOT_VISIBLE.*{server.device}.*GPU-bbbb"):
        reader("resident.open('blob', device=uuid)", uuid=server.device)
    doctor = machine.run("resident", "doctor", check=False, **seeing("1"))
    assert doctor.returncode == 1
    assert "the server does not have it" in doctor.stdout


@pytest.mark.backends("stand-in", "gpu")
def test_a_reader_without_the_gpu_gets_host_memory_only_by_asking(machine, server, blob):
    reader = Reader(machine, **seeing(""))
    with pytest.raises(RemoteError, match=f'DEVICE_NOT_VISIBLE.*{server.device}.*"cpu"'):
        reader("resident.open('blob')")
    assert reader("digests(resident.open('blob', device='cpu'))") == blob.digests


@pytest.mark.backends("host")
def test_without_a_gpu_the_cuda_backend_and_devices_are_refused(machine, server, blob, reader):
    refused = machine.run("residentd", "--backend=cuda", "--socket=other", check=False)
    assert refused.returncode == 1
    assert "--backend host" in refused.stderr
    with pytest.raises(RemoteError, match="DEVICE_NOT_VISIBLE"):
        reader("resident.open('blob', device='cuda:0')")
    with pytest.raises(RemoteError, match=r"ValueError.*is not a device"):
        reader("resident.open('blob', device='gpu0')")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param("cuda:0", "cuda:1", marks=two_gpus),
        pytest.param("cuda:0", "cpu", marks=pytest.mark.backends("stand-in", "gpu")),
        pytest.param("cpu", "cuda:0", marks=pytest.mark.backends("stand-in", "gpu")),
    ],
)
def test_a_second_device_fills_from_the_first(machine, start_server, make_blob, first, second):
    visible = seeing("0,1") if second == "cuda:1" else {}
    start_server(**visible)
    blob, reader = make_blob("blob.bin"), Reader(machine, **visible)
    name = reader("data = resident.open(path, device=on); data.name", path=blob.path, on=first)
    os.remove(blob.path)
    assert reader("digests(resident.open(name, device=on))", name=name, on=second) == blob.digests

    published = "import numpy; kept = resident.publish('made', numpy.ones(9, 'u1'), device=on)"
    reader(published, on=first)
    assert reader("list(bytes_of(resident.open('made', device=on)['data']))", on=second) == [1] * 9
