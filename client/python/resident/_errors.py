"""Converts libresident's errors to Python exceptions."""

_BY_REASON: dict[str, type[Exception]] = {
    "DATASET_NOT_FOUND": FileNotFoundError,
    "SOURCE_NOT_FOUND": FileNotFoundError,
    "TOO_MANY_REQUESTS": BlockingIOError,  # The exception that Python raises for EAGAIN.
}
_BY_GRPC_CODE: dict[int, type[Exception]] = {
    3: ValueError,
    4: TimeoutError,
    5: LookupError,
    7: PermissionError,
    8: MemoryError,
    11: IndexError,
    14: ConnectionError,
}


def exception(code: int, reason: str, message: str) -> Exception:
    error = (_BY_REASON.get(reason) or _BY_GRPC_CODE.get(code, RuntimeError))(message)
    vars(error)["reason"] = reason
    return error
