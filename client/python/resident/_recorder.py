"""Collects the inputs of one run of a builder, from the events that _tracing.py reports."""

from __future__ import annotations

import os
import re
import stat
import sys
import threading
from collections.abc import Mapping
from types import ModuleType

from resident import _libraries
from resident._data_files import identity_of
from resident._inputs import LARGEST_COMPARED_FILE, Input, Kind, Record
from resident._origins import Origins

# After this many bytes, even small files are compared by identity, so that the check stays fast.
_MAX_COMPARED_BYTES = 64 << 20

# These files describe the machine or cache compiled code, so they are not inputs.
_SYSTEM_FILES = re.compile(
    r"^/(proc|sys|dev(?!/shm/)|usr/(lib|share/(zoneinfo|locale|ca-cert))[^/]*)(/|$)"
    r"|^/etc/(hosts|resolv|nsswitch|ssl|pki|ld\.so|passwd|group|os-release|localtime|gai\.conf)"
    rf"|^{re.escape(sys.prefix)}/(lib|bin|ssl)(/|$)"
    r"|/(__pycache__|\.triton|\.cupy|\.nv|torchinductor_[^/]*|torch_extensions)(/|$)"
    r"|\.(so(\.\d+)*|lock)$"
)


class Recorder:
    """Records one builder's inputs. Any thread may call its methods until `finish`.

    A relative `path` argument starts from the method's `directory` argument.

    Attributes:
        other_threads: The threads that existed before the builder began, and so are probably not
            the builder's.
    """

    def __init__(self, imported: Mapping[str, set[str]]) -> None:
        """`imported` is `Origins.imported` from the builder's fingerprint."""
        self.other_threads = set(sys._current_frames()) - {threading.get_ident()}
        self._environment = dict(os.environ)
        self._directory = os.getcwd()
        self._modules = set(sys.modules)
        self._imported = imported
        self._untracked = ""
        self._states: dict[Input, object] = {}  # Each input's state when the builder first used it.
        self._opened: dict[str, int] = {}  # Each file that the builder read, with its ctime then.
        self._written: set[str] = set()
        for module, names in imported.items():
            self._note_attributes(module, names)

    def note(self, kind: Kind, name: str) -> None:
        if (each := Input(kind, name)) not in self._states:
            self._states[each] = each.state()

    def note_variable(self, name: str) -> None:
        self._states[Input("variable", name)] = self._environment.get(name)

    def note_working_directory(self) -> None:
        self._states[Input("cwd", "")] = self._directory

    def note_path(self, kind: Kind, path: str, directory: str) -> None:
        """Records the current state of a path, unless it has been recorded already."""
        if name := self._name_of(path, directory):
            each = Input(kind, name)
            if each not in self._states:
                self._states[each] = Input(kind, os.path.join(directory, path)).state()

    def note_read(self, path: str, directory: str, ctime: int) -> None:
        if path.startswith(("/dev/stdin", "/dev/fd/")):
            self.note_untracked(f"read {path}")
        elif name := self._name_of(path, directory):
            self._opened.setdefault(name, ctime)

    def note_written(self, path: str, directory: str) -> None:
        whole = os.path.join(directory, path)
        self._written.add(os.path.abspath(whole))
        self._written.add(os.path.realpath(whole))

    def note_untracked(self, what: str) -> None:
        self._untracked = self._untracked or what

    def finish(self) -> Record:
        """Returns the record of the inputs.

        Files that the builder wrote are recorded as it left them. Everything else is recorded as
        the builder found it, so that a change during the build makes the next process build again.
        """
        origins = Origins()
        for module in sys.modules.keys() - self._modules - self._imported.keys():
            if isinstance(sys.modules.get(module), ModuleType) and origins.is_users(module):
                self.note("module", module)
        directories = {os.path.dirname(path) for path in self._written}
        for kind, name in list(self._states):
            path = os.path.join(self._directory, name)
            lists_own = kind == "listing" and os.path.realpath(path) in directories
            if lists_own or (kind in ("exists", "identity", "link") and self._is_own(path)):
                self._states[Input(kind, name)] = Input(kind, path).state()
        self._add_files()
        return Record.from_states(self._states, self._untracked)

    def _add_files(self) -> None:
        budget = _MAX_COMPARED_BYTES
        for name, ctime in self._opened.items():
            path = os.path.join(self._directory, name)
            size, _, ctime_now, _ = identity_of(path) or (0, 0, 0, 0)
            budget -= size if size <= LARGEST_COMPARED_FILE else 0
            kind: Kind = "content" if budget >= 0 else "identity"
            state = Input(kind, path).state()
            if state == stat.S_IFIFO:
                self.note_untracked(f"read the pipe {name!r}")
            elif ctime_now != ctime and state != stat.S_IFDIR and not self._is_own(path):
                state = "changed while it was read"
            # The file's content supersedes its identity.
            self._states.pop(Input("identity", name), None)
            self._states[Input(kind, name)] = state

    def _note_attributes(self, module: str, names: set[str]) -> None:
        """Records a module's values. The fingerprint has its source, but not what that computed."""
        if module in sys.modules and Origins().is_users(module):
            for name, value in list(vars(sys.modules[module]).items()):
                if name in names and not callable(value) and not isinstance(value, ModuleType):
                    self.note("attribute", f"{module} {name}")

    def _name_of(self, path: str, directory: str) -> str | None:
        """Returns the path by which a later process finds the file, or None if it is no input."""
        whole = os.path.join(directory, path)
        if _SYSTEM_FILES.search(whole) or _libraries.is_library(whole):
            return None
        if directory == self._directory or os.path.isabs(path):
            return path
        self.note_working_directory()
        return whole

    def _is_own(self, path: str) -> bool:
        return not self._written.isdisjoint((os.path.abspath(path), os.path.realpath(path)))
