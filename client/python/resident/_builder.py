"""Runs a builder function, or finds a cached result of it that is not stale.

Without an explicit key, the first key is the builder's fingerprint, and the dataset records the
other inputs that the builder read. A process that finds those inputs changed continues with a key
that is derived from their current state.
"""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from resident import _labels
from resident._arrays import array_of_bytes
from resident._dataset import Dataset
from resident._draft import Draft, Request
from resident._fingerprint import fingerprint
from resident._fixed_origins import FixedOrigins
from resident._inputs import NO_INPUTS, Record
from resident._origins import Origins
from resident._recorder import Recorder
from resident._tracing import tracer
from resident._warnings import UntrackedInputWarning, warn_once

Built = TypeVar("Built")
Result = TypeVar("Result")

# Inputs that change during every build would otherwise make an endless chain of keys.
_MAX_KEYS = 8

# For each builder that changed values that it refers to, such as a call counter: its fingerprints
# after and before it ran.
_self_modified: weakref.WeakKeyDictionary[object, tuple[str, str]] = weakref.WeakKeyDictionary()


class _Redirect(NamedTuple):
    key: str


class Builder(Generic[Built]):
    """Wraps a builder function, and calls it at most once.

    Attributes:
        key: The key under which the result is cached.
        code_fingerprint: The function's fingerprint. If the user gave a key, it omits the contents
            of arrays and any value that has no fingerprint.
    """

    def __init__(self, build: Callable[[], Built], key: object) -> None:
        if not callable(build):
            raise TypeError(
                f"build must be a function of no arguments, not a {type(build).__name__}"
            )
        self._build = build
        self._given_key = key
        self._given = None if key is None else fingerprint(key, origins=FixedOrigins())
        self._origins = Origins()
        self._record = NO_INPUTS

    @property
    def key(self) -> str:
        return self._given or self.code_fingerprint

    @functools.cached_property
    def code_fingerprint(self) -> str:
        now = fingerprint(self._build, bool(self._given), self._origins)
        with contextlib.suppress(TypeError, KeyError):
            after, before = _self_modified[self._build]
            return before if now == after else now
        return now

    def run(self) -> Built:
        if "_built" not in vars(self):
            before = vars(self).get("code_fingerprint")
            self._built: Built = self._build() if self._given else self._call_and_record()
            with contextlib.suppress(TypeError):
                if before:
                    _self_modified[self._build] = (
                        fingerprint(self._build, bool(self._given)),
                        before,
                    )
        return self._built

    def obtain(
        self,
        request: Request,
        key: str,
        read: Callable[[Dataset], Result],
        store: Callable[[Draft, dict[str, str]], Result],
    ) -> Result:
        """Calls `read` with an up-to-date result, or else `store` with the metadata to seal."""
        links: list[object] = []

        def use(draft: Draft) -> Result | _Redirect:
            if draft.lease.is_loader:
                labels = _labels.of_builder(self._build, self._given_key)
                self.run()
                draft.labels |= labels | _labels.of_inputs(self._record) | dict(request.labels)
                if not self._is_stored_under(request, _next_key(key, self._record.digest)):
                    _warn_of_untracked(request.name, self._record)
                    draft.lease.dependencies += links
                    return store(draft, self._record.as_metadata())
                # The data for this key was evicted, and the result is already stored under the next
                # key. Store only a link to it.
                link = {"@link": array_of_bytes(b"\0")}
                draft.allocate(link)
                draft.complete(link, self._record._replace(digest="").as_metadata())
            record = Record.of(draft.lease)
            if (digest := record.current_digest()) != record.digest:
                links.extend([] if record.digest else [draft.lease])
                return _Redirect(_next_key(key, digest))
            _warn_of_untracked(request.name, record)
            draft.lease.dependencies += links
            return read(Dataset(draft.lease))

        tried = 0
        while isinstance(outcome := request.offer(key, use), _Redirect):
            tried += 1
            key = outcome.key if tried < _MAX_KEYS else os.urandom(16).hex()
        return outcome

    def _call_and_record(self) -> Built:
        with tracer().paused():
            recorder = Recorder(self._origins.imported)
        with tracer().trace(recorder):
            built = self._build()
        with tracer().paused():
            self._record = recorder.finish()
        return built

    def _is_stored_under(self, request: Request, key: str) -> bool:
        lease = request.without_private_bytes().find(key) if self._record.inputs else None
        return lease is not None and Record.of(lease).digest == self._record.digest


def _next_key(key: str, digest: str) -> str:
    return f"inputs {fingerprint((key.encode(), digest.encode()))}"


def _warn_of_untracked(name: str, record: Record) -> None:
    if record.untracked:
        warn_once(
            f"the builder of {name!r} {record.untracked}, so Resident cannot tell when its result"
            " is out of date. Give a key= that changes whenever the data would.",
            UntrackedInputWarning,
        )
