"""The shim's hooks against NVIDIA's newest cuda.h, so that no new call that writes goes unseen."""

import ctypes
import importlib.metadata
import re

import pytest

from harness import HOME

pytestmark = [pytest.mark.shim, pytest.mark.nosan, pytest.mark.backends("stand-in")]

# A function is suspect if it takes a device address, or has one of these words in its name.
WORDS = "Memcpy|Memset|Cpy|Capture|Launch|MemOp|AddNode|NodeSetParams|BindAddr|Decompress"

# The suspects that need no hook, with the reason.
HARMLESS = {
    "It only describes something.": r"\w+Get(Params|Access|Attributes?|CaptureInfo)",
    "It changes only a setting.": "cuPointerSetAttribute|cuThreadExchangeStreamCaptureMode"
    "|cuStreamUpdateCaptureDependencies",
    "It copies between arrays and the host.": "cuMemcpy(AtoA|AtoH|HtoA)(Async)?",
    "It runs on the host.": "cuLaunchHostFunc",
    "Its node acts through the graph's launch, which is hooked.": "cuGraph(Exec)?"
    r"(ChildGraph|ExternalSemaphores\w+|Host|Kernel)NodeSetParams",
    "It is for managed memory, which is never shared.": "cuMem(Advise|PrefetchAsync)"
    "|cuStreamAttachMemAsync",
    "It is for memory that cuMemAlloc did not give.": "cuMem(Address(Free|Reserve)|Map|Unmap)"
    "|cuMemSetAccess|cuMemPoolExportPointer|cuIpcCloseMemHandle|cuGraphAddMemFreeNode",
}


@pytest.fixture(scope="module")
def header():
    (path,) = (p for p in importlib.metadata.files("nvidia-cuda-runtime") if p.name == "cuda.h")
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)


def symbols_of(header, name):
    """The symbols that the header's macros give for a function, for either default stream."""
    suffix, symbol = next(
        iter(re.findall(rf"#define {name} +(?:__CUDA_API_(\w+)\()?(\w+)", header)), ("", name)
    )
    return {symbol, f"{symbol}_{suffix.lower()}"} if suffix else {symbol}


def test_every_call_that_may_write_or_capture_is_hooked(header):
    shim = ctypes.CDLL(str(HOME / "lib/libresident_shim.so"))
    suspects = {
        name
        for name, parameters in re.findall(r"CUDAAPI +(cu\w+) *\(([^;{]*)\);", header)
        if re.search(WORDS, name) or re.search(r"CUdeviceptr +\w", parameters)
    }
    assert {"cuMemcpyWithAttributesAsync", "cuMemsetD8", "cuStreamBeginCaptureToCig"} <= suspects
    assert not [
        symbol
        for name in sorted(suspects)
        if not any(re.fullmatch(pattern, name.split("_")[0]) for pattern in HARMLESS.values())
        for symbol in symbols_of(header, name)
        if not hasattr(shim, symbol)
    ]


@pytest.mark.parametrize(
    ("prefix", "highest", "known"),
    [("CU_STREAM_MEM_OP", 8, "ATOMIC_REDUCTION"), ("CU_GRAPH_NODE_TYPE", 18, "FABRIC_CPY_BATCH")],
)
def test_no_kind_of_operation_or_node_is_newer_than_the_shim(header, prefix, highest, known):
    """If it fails, teach shim/uses.cc the new kind."""
    kinds = re.findall(rf"{prefix}_(\w+) *= *(\d+)\b", header)
    assert max((int(number), name) for name, number in kinds) == (highest, known)
