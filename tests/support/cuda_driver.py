"""Just enough of the CUDA driver and NVML for the tests, real or stand-in."""

import ctypes
import functools
from ctypes import byref, c_size_t, c_uint64, c_void_p


@functools.cache
def library():
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuInit(0) == 0
    return driver


def call(function, *arguments):
    result = getattr(library(), function)(*arguments)
    assert result == 0, f"{function} failed with {result}"


@functools.cache
def _primary_context(ordinal):
    context = c_void_p()
    call("cuDevicePrimaryCtxRetain", byref(context), ordinal)
    return context


def use_device(ordinal):
    call("cuCtxSetCurrent", _primary_context(ordinal))


def current_context():
    context = c_void_p()
    call("cuCtxGetCurrent", byref(context))
    return context.value


def download(address, size):
    buffer = ctypes.create_string_buffer(size)
    if size:
        call("cuMemcpyDtoH_v2", buffer, c_uint64(address), c_size_t(size))
    return buffer.raw


def start_downloads(address, size, times):
    """Queues copies on a new stream without waiting, and returns the pinned buffer's address."""
    stream, pinned = c_void_p(), c_void_p()
    call("cuStreamCreate", byref(stream), 1)
    call("cuMemHostAlloc", byref(pinned), c_size_t(size), 0)
    for _ in range(times):
        call("cuMemcpyDtoHAsync_v2", pinned, c_uint64(address), c_size_t(size), stream)
    return pinned.value


def try_to_write(address):
    return library().cuMemsetD8_v2(c_uint64(address), 0xFF, c_size_t(1))


def overwrite(segment, size, offset):
    """Gets write access to a mapped segment, and flips the bits of a byte in it."""
    on_device, read_write = 1, 3
    access = (ctypes.c_int * 3)(on_device, 0, read_write)
    call("cuMemSetAccess", c_uint64(segment), c_size_t(size), access, c_size_t(1))
    (byte,) = download(segment + offset, 1)
    call("cuMemsetD8_v2", c_uint64(segment + offset), byte ^ 0xFF, c_size_t(1))
    call("cuCtxSynchronize")


def allocate(size):
    address = c_uint64()
    call("cuMemAlloc_v2", byref(address), c_size_t(size))
    return address.value


def used_memory(nvml_path, uuid):
    """What all processes together take of a GPU, as the driver counts it."""
    nvml = _nvml(nvml_path)
    device, memory = c_void_p(), (c_uint64 * 3)()
    assert nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), byref(device)) == 0
    assert nvml.nvmlDeviceGetMemoryInfo(device, memory) == 0
    total, free, _ = memory
    return total - free


@functools.cache
def _nvml(path):
    nvml = ctypes.CDLL(path)
    assert nvml.nvmlInit_v2() == 0
    return nvml
