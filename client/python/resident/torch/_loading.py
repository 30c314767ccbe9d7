"""Tells `resident run` that a load is already being shared, so that it leaves that load alone."""

import contextlib
import contextvars
from collections.abc import Iterator

is_loading = contextvars.ContextVar("is_loading", default=False)


@contextlib.contextmanager
def loading_explicitly() -> Iterator[None]:
    token = is_loading.set(True)
    try:
        yield
    finally:
        is_loading.reset(token)
