"""Memory always comes back, and never too early."""

import os
import signal

import handles_pb2
import pytest
import residency_pb2 as pb

from harness import PATIENCE, Lifeline, Reader, RemoteError, stopped, together, wait_until

cuda = pytest.mark.backends("stand-in", "gpu")


@pytest.mark.parametrize("step", ["reply", "ticket", "map"])
@pytest.mark.whole_gpu
def test_a_reader_killed_after_any_step_leaves_nothing(machine, server, make_blob, reader, step):
    server.register("blob", make_blob("blob.bin").path)
    server.call("Evict", name="blob")
    memory, descriptors = server.used_memory(), server.descriptors()
    if step == "map":
        reader("data = resident.open('blob')")
    else:
        lifeline = reader("""
            import harness
            lifeline = harness.Lifeline(os.environ["RESIDENT_SOCKET"])
            lifeline.id""")
        reply = server.call("Acquire", name="blob", lifeline=lifeline)
        if step == "ticket":
            reader("lifeline.redeem(ticket.encode())", ticket=reply.segments[0].handle.decode())
    assert server.status().lease_count == 1

    reader.kill()

    server.await_leases(0)
    server.call("Evict", name="blob")
    wait_until(lambda: server.used_memory() <= memory and server.descriptors() <= descriptors)


@pytest.mark.parametrize("child", ["time.sleep(600)", "os.execlp('sleep', 'sleep', '600')"])
def test_a_child_does_not_keep_its_dead_parents_lease(server, blob, reader, child):
    pid = reader(f"""
        import time
        data = resident.open('blob')
        if (pid := os.fork()) == 0:
            {child}
        pid""")
    try:
        reader.kill()
        server.await_leases(0)
    finally:
        os.kill(pid, signal.SIGKILL)


def test_a_child_releases_nothing_of_its_parents_and_connects_anew(server, blob, reader, handle):
    status = reader(
        """
        data = resident.open('blob', handle=handle)
        on_host = resident.open('blob', device='cpu')
        if (pid := os.fork()) == 0:
            right = digests(on_host) == digests(resident.open('blob', device='cpu')) == expected
            del data, on_host
            os._exit(0 if right else 1)
        os.waitpid(pid, 0)[1]""",
        handle=handle,
        expected=blob.digests,
    )
    assert status == 0
    assert server.status().lease_count == 2
    assert reader("digests(data)") == blob.digests


@cuda
def test_a_child_is_told_why_it_cannot_have_the_gpu(server, blob, reader):
    assert (
        reader("""
        data = resident.open('blob')
        if (pid := os.fork()) == 0:
            try:
                resident.open('blob')
            except RuntimeError as error:
                os._exit(0 if 'forked' in str(error) else 2)
            os._exit(1)
        os.waitpid(pid, 0)[1]""")
        == 0
    )


@pytest.mark.backends("stand-in")
@pytest.mark.parametrize(
    ("function", "handle", "advice"),
    [
        ("cuMemImportFromShareableHandle", None, "same GPU and driver"),
        ("cuMemAddressReserve", None, "same GPU and driver"),
        ("cuMemMap", None, "same GPU and driver"),
        ("cuMemSetAccess", None, "same GPU and driver"),
        ("cuCtxPushCurrent", "cuda-ipc", "shareProcessNamespace"),
        ("cuIpcOpenMemHandle", "cuda-ipc", "shareProcessNamespace"),
    ],
)
def test_a_failed_import_leaves_nothing(machine, server, blob, reader, function, handle, advice):
    counts = "descriptor_count(), cuda_driver.library().standInObjectCount()"
    reader("resident.open('blob', device='cpu').close()")  # The library's thread stays.
    before = reader(counts)
    with (
        machine.fault(reader.process, function, "fail"),
        pytest.raises(RemoteError, match=f"DRIVER_FAILED.*{function}.*{advice}"),
    ):
        reader("resident.open('blob', handle=handle)", handle=handle)
    assert server.status().lease_count == 0
    assert reader(counts) == before
    reader("resident.open('blob', handle=handle).close()")
    assert reader(counts) == before


@cuda
def test_a_release_waits_for_queued_work(server, blob, reader, handle):
    reader(
        """
        cuda_driver.use_device(0)
        tensor = resident.open('blob', handle=handle)['data']
        size = tensor.nbytes
        pinned = cuda_driver.start_downloads(tensor.address, size, times=20)""",
        handle=handle,
    )
    server.call("Unregister", name="blob")
    reader("del tensor")
    assert reader("digest(ctypes.string_at(pinned, size))") == blob.digests["data"]
    reader("cuda_driver.call('cuCtxSynchronize')")


@cuda
def test_the_callers_context_is_left_alone(server, blob, reader, handle):
    reader("data = resident.open('blob', handle=handle)", handle=handle)
    assert reader("cuda_driver.current_context()") is None
    reader("data.close()")
    assert reader("cuda_driver.current_context()") is None

    context = reader("cuda_driver.use_device(0); cuda_driver.current_context()")
    reader("resident.open('blob', handle=handle).close()")
    assert reader("cuda_driver.current_context()") == context


@pytest.mark.parametrize("first", [0, 1])
def test_two_holders_in_one_process_release_in_either_order(server, blob, reader, handle, first):
    reader("both = [resident.open('blob', handle=handle) for _ in range(2)]", handle=handle)
    reader("both[first].close(); both[first].close()", first=first)
    assert server.status().lease_count == 1
    assert reader("digests(both[1 - first])") == blob.digests


def test_a_process_exits_cleanly_with_a_dataset_open(server, blob, reader, handle):
    reader("sys.kept = resident.open('blob', handle=handle)['data'].__dlpack__()", handle=handle)
    reader.process.stdin.close()
    assert reader.process.wait() == 0
    server.await_leases(0)


def test_threads_acquire_and_release_at_once(server, blob, reader):
    results = reader("""
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda _: digests(resident.open('blob')), range(32)))
        results""")
    assert results == [blob.digests] * 32
    assert server.status().lease_count == 0


def test_a_ticket_is_good_once_and_only_while_its_lease_lasts(machine, server, blob):
    reply = server.call("Acquire", name="blob")
    assert reply.handle_socket == f"{machine.socket}.handles"
    with pytest.raises(RemoteError, match="FAILED_PRECONDITION REPLICA_IN_USE"):
        server.call("Evict", name="blob", force=True)
    with Lifeline(machine.socket) as lifeline:
        os.close(lifeline.redeem(reply.segments[0].handle))
        with pytest.raises(RemoteError, match="TICKET_NOT_FOUND"):
            lifeline.redeem(reply.segments[0].handle)
        for _ in range(2):
            server.call("Release", lease_id=reply.lease.id)
        server.call("Evict", name="blob")
        with pytest.raises(RemoteError, match="TICKET_NOT_FOUND"):
            lifeline.redeem(reply.segments[1].handle)
        with pytest.raises(RemoteError, match="INVALID_ARGUMENT"):
            lifeline.exchange(b"\xff" * 5000)


def test_a_resident_replica_is_one_exchange_on_the_handle_socket(machine, server, blob):
    def shortcut(**fields):
        acquire = pb.AcquireRequest(**fields).SerializeToString()
        return handles_pb2.HandleRequest(acquire=acquire).SerializeToString()

    server.register("lazy", machine.write("lazy", b"x"), lazy=True)
    with Lifeline(machine.socket) as lifeline:
        os.close(lifeline.exchange(shortcut(name="blob")))
        with pytest.raises(RemoteError, match="REPLICA_ABSENT"):
            lifeline.exchange(shortcut(name="lazy"))
        with pytest.raises(RemoteError, match="INVALID_ARGUMENT"):
            lifeline.exchange(shortcut(source={"path": blob.path}))
        assert (server.status().lease_count, server.status().load_count) == (1, 1)
    server.await_leases(0)


def test_a_late_answer_is_skipped_and_its_lease_released(machine, server, blob, reader):
    server.register("other", machine.write("other.bin", b"x"))
    reader("kept = resident.open('blob', device='cpu')")
    with stopped(server.process), pytest.raises(RemoteError, match="TimeoutError"):
        reader("resident.open('blob', device='cpu', timeout=0.05)")
    assert reader("bytes_of(resident.open('other')['data']).decode()") == "x"
    assert server.status().lease_count == 1


def test_calls_that_time_out_at_any_moment_leave_no_lease(server, blob, reader):
    timeouts = reader(
        """
        kept, timeouts = resident.open('blob', device='cpu'), 0
        for attempt in range(300):
            try:
                resident.open(path, device='cpu', timeout=0.001)
            except TimeoutError:
                timeouts += 1
        timeouts""",
        path=blob.path,
    )
    assert timeouts > 0
    server.await_leases(1)


def test_a_reader_out_of_descriptors_is_told_so_and_can_still_release(server, blob, reader):
    reader("""
        import resource
        kept, released = [resident.open('blob', device='cpu') for _ in range(2)]
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))""")
    with pytest.raises(RemoteError, match="ulimit -n"):
        reader("resident.open('blob', device='cpu')")
    reader("released.close()")
    assert server.status().lease_count == 1


def test_a_lease_expires_by_itself(server, blob):
    lease = server.call("Acquire", name="blob").lease
    assert lease.ttl_ms == 60_000
    assert server.call("Renew", lease_id=lease.id, ttl_ms=1).lease.ttl_ms == 1
    server.await_leases(0)
    with pytest.raises(RemoteError, match="NOT_FOUND LEASE_NOT_FOUND"):
        server.call("Renew", lease_id=lease.id)


@pytest.mark.parametrize("ending", ["cancel", "release"])
def test_hold_keeps_a_lease_for_as_long_as_it_lasts(server, blob, ending):
    lease = server.call("Acquire", name="blob").lease
    hold = server.stub.Hold(pb.HoldRequest(lease_id=lease.id), timeout=PATIENCE)
    next(hold)
    assert server.call("Renew", lease_id=lease.id, ttl_ms=1).lease.ttl_ms == 0
    if ending == "cancel":
        hold.cancel()
    else:
        server.call("Release", lease_id=lease.id)
        assert list(hold) == []
    server.await_leases(0)
    assert server.stub.Hold(pb.HoldRequest(lease_id=lease.id)).code().name == "NOT_FOUND"


def test_an_idle_replica_is_freed(start_server, machine):
    server = start_server("--idle-timeout=10ms")
    server.register("pinned", machine.write("a", b"a"), pinned=True)
    server.register("idle", machine.write("b", b"b"))
    wait_until(lambda: not server.call("GetDataset", name="idle").dataset.replicas)
    assert server.call("GetDataset", name="pinned").dataset.replicas


@pytest.mark.root
def test_readers_in_containers_of_their_own_are_told_apart(machine, server, blob):
    contained = ["unshare", "--pid", "--ipc", "--net", "--mount-proc", "--kill-child"]
    readers = [Reader(machine, prefix=contained) for _ in range(2)]
    assert together(readers, "data = resident.open('blob'); os.getpid()") == [1, 1]
    readers[0].kill()
    server.await_leases(1)
    assert readers[1]("digests(data)") == blob.digests
