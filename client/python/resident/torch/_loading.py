"""Marks a load that is already being shared, so that `resident run` does not intercept it."""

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
