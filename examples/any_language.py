"""What a client in any language does, with generated stubs and CUDA's own bindings alone.

protos=resident/include/resident/v1
python3 -m grpc_tools.protoc -I $protos --python_out=. --grpc_python_out=. $protos/*.proto
RESIDENT_SOCKET=$(resident socket) PYTHONPATH=. python3 any_language.py NAME vmm|ipc
"""

import hashlib
import os
import socket
import sys
import uuid
from contextlib import ExitStack
from typing import Any

import grpc
import handles_pb2
import residency_pb2 as pb
from cuda.bindings import driver as cu
from residency_pb2_grpc import ResidencyStub


def check(returned: tuple[Any, ...]) -> Any:
    if returned[0] != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(returned[0])
    return returned[-1]


def open_ipc(stub: Any, reply: pb.AcquireResponse, cleanup: ExitStack) -> int:
    """The handle is in the reply. The lease lasts while a Hold call is open."""
    hold = stub.Hold(pb.HoldRequest(lease_id=reply.lease.id))
    next(hold)
    cleanup.callback(hold.cancel)

    handle = cu.CUipcMemHandle()
    handle.reserved = reply.segments[0].handle
    address = check(cu.cuIpcOpenMemHandle(handle, 1))  # CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
    cleanup.callback(cu.cuIpcCloseMemHandle, address)
    return int(address)


def map_vmm(reply: pb.AcquireResponse, cleanup: ExitStack) -> int:
    """The handles are tickets. The lease lasts while the connection that redeems them is open."""
    handles = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    handles.connect(reply.handle_socket)
    handles.recv(1 << 16)  # The greeting.

    size = sum(segment.size for segment in reply.segments)
    start = address = int(check(cu.cuMemAddressReserve(size, 0, 0, 0)))
    cleanup.callback(cu.cuMemAddressFree, start, size)
    for segment in reply.segments:
        request = handles_pb2.HandleRequest(redeem=handles_pb2.Redeem(ticket=segment.handle))
        handles.send(request.SerializeToString())
        answer, descriptors, _, _ = socket.recv_fds(handles, 1 << 16, 1)
        if not descriptors:
            raise RuntimeError(handles_pb2.HandleResponse.FromString(answer).error.message)

        posix = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        allocation = check(cu.cuMemImportFromShareableHandle(descriptors[0], posix))
        check(cu.cuMemMap(address, segment.size, 0, allocation, 0))
        cleanup.callback(cu.cuMemUnmap, address, segment.size)
        check(cu.cuMemRelease(allocation))  # The mapping keeps the memory.
        os.close(descriptors[0])
        address += segment.size

    access = cu.CUmemAccessDesc()
    access.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.location.id = 0
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READ
    check(cu.cuMemSetAccess(start, size, [access], 1))
    return start


def main(name: str, kind: str) -> None:
    check(cu.cuInit(0))
    device = check(cu.cuDeviceGet(0))
    check(cu.cuCtxSetCurrent(check(cu.cuDevicePrimaryCtxRetain(device))))
    device_id = f"GPU-{uuid.UUID(bytes=check(cu.cuDeviceGetUuid(device)).bytes)}"

    stub = ResidencyStub(grpc.insecure_channel(f"unix:{os.environ['RESIDENT_SOCKET']}"))
    handle_kind = {"vmm": pb.HANDLE_KIND_CUDA_VMM, "ipc": pb.HANDLE_KIND_CUDA_IPC}[kind]
    reply = stub.Acquire(pb.AcquireRequest(name=name, device=device_id, handle_kind=handle_kind))
    with ExitStack() as cleanup:
        cleanup.callback(stub.Release, pb.ReleaseRequest(lease_id=reply.lease.id))
        start = map_vmm(reply, cleanup) if kind == "vmm" else open_ipc(stub, reply, cleanup)

        # Kernels could use the memory now. This copies the first tensor back instead.
        tensor = reply.tensors[0]
        copy = bytearray(tensor.size)
        check(cu.cuMemcpyDtoH(copy, start + tensor.offset, tensor.size))
        print(f"{tensor.name}: {tensor.size} bytes, SHA-256 {hashlib.sha256(copy).hexdigest()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
