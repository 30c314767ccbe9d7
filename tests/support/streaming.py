"""Early and paged reads for a Reader without a framework: on the host, the stand-in or a GPU."""

import ctypes
import hashlib

import numpy

import cuda_program
import resident
from resident import _native


def _stream(dataset):
    if dataset.device == "cpu":
        return 0
    cuda_program.start()
    return cuda_program.new_stream()


def _finish(stream):
    if stream:
        cuda_program.call("cuStreamSynchronize", stream)


def gather(table, ids, row_size, prefetch=False, checked=False):
    """The rows' bytes."""
    ids, stream = numpy.array(ids, "i8").tobytes(), _stream(table)
    blank = bytes(len(ids) // 8 * row_size)
    buffers = [ctypes.create_string_buffer(contents) for contents in (ids, blank)]
    at, to = map(cuda_program.pinned, (ids, blank)) if stream else map(ctypes.addressof, buffers)
    _native.rows(
        handle=table._open(),
        index=table._index,
        ids=at,
        id_size=8,
        count=len(ids) // 8,
        to=None if prefetch else to,
        stream=stream,
        checked=checked,
    )
    _finish(stream)
    return ctypes.string_at(to, len(blank))


def checked_digest(table, ids, row_size):
    rows = gather(table, ids, row_size)
    table.check()
    return hashlib.sha256(rows).hexdigest()


def copy_on_arrival(early: resident.EarlyDataset, name):
    """Queues a copy behind the wait for a tensor. The result finishes it, and gives its digest."""
    stream = _stream(early)
    if not stream:
        return lambda: hashlib.sha256(early.tensor(name, stream=0).numpy()).hexdigest()
    to = cuda_program.pinned(bytes(early._unawaited(name).nbytes))
    tensor = early.tensor(name, stream=stream)
    cuda_program.launch(b"copy", to, tensor.address, tensor.nbytes, stream=stream)

    def finish():
        _finish(stream)
        early.check()
        return hashlib.sha256(ctypes.string_at(to, tensor.nbytes)).hexdigest()

    return finish
