"""The inputs that a builder read, and the check for whether they have changed."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from resident import _native
from resident._data_files import identity_of, state_of_directory
from resident._fingerprint import fingerprint
from resident._lease import INPUTS_ENTRY, Lease
from resident._origins import sources_of

Kind = Literal[
    "attribute",  # "MODULE NAME", in a user's module that was imported before the build.
    "content",  # A small file, compared by its bytes.
    "cwd",
    "dataset",  # "NAME SOCKET"
    "exists",
    "identity",  # A file, compared by its size, times and inode.
    "link",
    "listing",
    "model",  # A checkpoint's directory.
    "module",  # A user's module, compared by its source.
    "variable",  # An environment variable.
]


class Input(NamedTuple):
    kind: Kind
    name: str

    def state(self) -> object:
        """Returns the input's current state, or None if the input is absent."""
        with contextlib.suppress(OSError, ValueError):
            return _STATES[self.kind](self.name)
        return None


class Record(NamedTuple):
    """A builder's inputs, as stored in its dataset's metadata. It contains no input's value.

    Attributes:
        digest: The hash of the inputs' states as the builder found them.
        untracked: What the builder did that may have read an untracked input, or "".
    """

    inputs: list[Input]
    digest: str
    untracked: str

    @staticmethod
    def from_states(states: Mapping[Input, object], untracked: str) -> Record:
        inputs = sorted(states)
        text = ascii([(*each, states[each]) for each in inputs])
        return Record(inputs, hashlib.sha256(text.encode()).hexdigest()[:32], untracked)

    @staticmethod
    def of(lease: Lease) -> Record:
        if lease.inputs is None:
            return NO_INPUTS
        inputs, digest, untracked = json.loads(lease.inputs)
        return Record([Input(*each) for each in inputs], digest, untracked)

    def current_digest(self) -> str:
        return Record.from_states({each: each.state() for each in self.inputs}, "").digest

    def as_metadata(self) -> dict[str, str]:
        return {} if self == NO_INPUTS else {INPUTS_ENTRY: json.dumps(self)}


NO_INPUTS = Record.from_states({}, "")


def _attribute(name: str) -> object:
    module, attribute = name.split()
    known = vars(sys.modules.get(module, Input))
    return fingerprint(known[attribute], lenient=True) if attribute in known else None


def _content(path: str) -> object:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_COMPARED_FILE:
        return _identity(path)
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _identity(path: str) -> object:
    return identity_of(path) if os.path.isfile(path) else _file_type(path)


def _file_type(path: str) -> object:
    return stat.S_IFMT(os.stat(path).st_mode)


def _version(name: str) -> object:
    dataset, _, socket = name.partition(" ")
    return _native.current_version(socket=os.fsencode(socket), name=dataset)


LARGEST_COMPARED_FILE = 1 << 20

# The functions of `os` are looked up at each call, so that an enclosing builder records the calls.
_STATES: dict[Kind, Callable[[str], object]] = {
    "attribute": _attribute,
    "content": _content,
    "cwd": lambda _: os.getcwd(),
    "dataset": _version,
    "exists": _file_type,
    "identity": _identity,
    "link": lambda path: os.readlink(path),  # noqa: PLW0108
    "listing": lambda path: sorted(set(os.listdir(path)) - {"__pycache__"}),
    "model": state_of_directory,
    "module": lambda name: sorted(sources_of([name]).items()),
    "variable": os.environ.get,
}
