"""Traces what the process reads while a builder runs, and reports it to the recorders.

Python's own opens raise audit events, and file_opens.cc logs those of native libraries. Functions
that raise no event are wrapped for as long as any builder runs.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import re
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from resident import _lease, _native
from resident._data_files import identity_of
from resident._inputs import Kind
from resident._origins import Origins
from resident._recorder import Recorder

# These modules read facts about the program or the machine, which are not inputs.
_UNRELATED_MODULES = re.compile(
    r"(importlib[._]metadata|linecache|inspect|logging|tempfile|platform|ctypes\.util|gettext"
    r"|sysconfig|warnings|traceback|tqdm|filelock|netrc|getpass|resident\._libraries"
    r"|resident\._origins|resident\._fixed_origins|resident\.torch\._signing)(\.|$)"
)
_UNRELATED_FUNCTIONS = {"_find_and_load", "find_spec", "getproxies_environment", "which"}

# When a library reads one of these variables, it configures the process and not the data.
_PROCESS_VARIABLES = re.compile(
    r"(?i)(CUDA|NCCL|NVIDIA|OMP|MKL|TORCHELASTIC|MASTER|SLURM|OMPI|PMI|RESIDENT|XDG|CONDA|LD|SSH)_"
    r"|PYTHON|.*(RANK|WORLD_SIZE|PROXY|TOKEN)$"
    r"|(PATH|VIRTUAL_ENV|TMPDIR|TERM|COLUMNS|LINES|HOSTNAME|PWD|OLDPWD|SHLVL|_)$"
)

# Audit events that write, each with the indices of the arguments that are written paths.
_WRITING_EVENTS = {
    **dict.fromkeys(("os.mkdir", "os.remove", "os.rmdir", "os.truncate"), (0,)),
    **dict.fromkeys(("os.chmod", "os.utime"), (0,)),
    **dict.fromkeys(("os.link", "os.rename"), (0, 1)),
    "os.symlink": (1,),
}
_USED_NETWORK = "used the network"
_UNTRACKED_EVENTS = {
    **dict.fromkeys(("socket.connect", "http.client.send"), _USED_NETWORK),
    **dict.fromkeys(("subprocess.Popen", "os.system"), "ran another program"),
    **dict.fromkeys(("os.fork", "os.posix_spawn"), "started another process"),
    "builtins.input": "read its standard input",
}
_EVENTS = {*_WRITING_EVENTS, *_UNTRACKED_EVENTS}
_EVENTS |= {"open", "os.listdir", "os.scandir", "exec", "ctypes.dlsym"}

# The callers of stat that use only the file's type.
_ONLY_FILE_TYPE = re.compile(r"l?exists|is_?(file|dir|link|symlink|mount)|_?(join)?realpath")


class _Tracer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recorders: list[Recorder] = []
        self._wrappers = contextlib.ExitStack()
        self._inside = threading.local()
        self._log = -1
        sys.addaudithook(self._on_audit_event)
        os.register_at_fork(after_in_child=self._stop_in_child)

    @contextlib.contextmanager
    def trace(self, recorder: Recorder) -> Iterator[None]:
        with self._lock:
            if not self._recorders:
                self._start()
            start = os.fstat(self._log).st_size
            self._recorders = [*self._recorders, recorder]
        try:
            yield
        finally:
            with self._lock:
                if recorder in self._recorders:
                    log = os.pread(self._log, os.fstat(self._log).st_size - start, start)
                    self._recorders = [each for each in self._recorders if each is not recorder]
                    if not self._recorders:
                        self._wrappers.close()
                    with self.paused():
                        _note_native_opens(recorder, log)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Suspends tracing of the current thread."""
        before, self._inside.hook = getattr(self._inside, "hook", False), True
        try:
            yield
        finally:
            self._inside.hook = before

    def _start(self) -> None:
        import _imp
        import importlib
        import socket

        self._log = _native.log_file_opens(True)
        self._wrappers.callback(_native.log_file_opens, False)
        os.ftruncate(self._log, 0)

        # Python 3.10's pathlib keeps its own references to the functions of `os`.
        for owner in filter(None, (os, getattr(pathlib, "_normal_accessor", None))):
            self._wrap(owner, "stat", _note_stat)
            self._wrap(owner, "readlink", functools.partial(_note_path, "link"))
            self._wrap(owner, "getcwd", _note_working_directory)
        self._wrap(os, "lstat", _note_stat)
        self._wrap(os, "access", functools.partial(_note_path, "exists"))
        self._wrap(type(os.environ), "__getitem__", _note_variable)
        self._wrap(type(os.environ), "__iter__", _untracked("listed all environment variables"))
        self._wrap(importlib, "import_module", _note_import)
        self._wrap(_imp, "exec_dynamic", None)
        self._wrap(socket.socket, "send", _note_send)
        if ssl := sys.modules.get("ssl"):  # An SSL connection may be open already.
            self._wrap(ssl.SSLSocket, "send", _untracked(_USED_NETWORK))
        self._wrap(_lease, "on_open", _note_dataset)

    def _stop_in_child(self) -> None:
        self._lock, self._recorders = threading.Lock(), []
        self._wrappers.close()

    def _wrap(self, owner: Any, name: str, note: Callable[..., None] | None) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            if self._recorders and options.get("dir_fd") is None:
                self._notify(note, arguments)
            return original(*arguments, **options)

        if name in vars(owner):
            self._wrappers.callback(setattr, owner, name, original)
        else:
            self._wrappers.callback(delattr, owner, name)
        setattr(owner, name, wrapper)
        for features in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in features:
                features.add(wrapper)
                self._wrappers.callback(features.discard, wrapper)

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._recorders and event in _EVENTS:
            self._notify(_note_event, (event, *arguments))

    def _notify(self, note: Callable[..., None] | None, arguments: tuple[Any, ...]) -> None:
        """Calls `note` with each recorder, the caller's frame and the arguments."""
        if getattr(self._inside, "hook", False):
            return
        # The traced call reports bad arguments itself.
        with self.paused(), contextlib.suppress(OSError, TypeError, ValueError):
            if recorders := self._recorders:
                _native.log_file_opens(True)  # A library may have been loaded meanwhile.
            caller = sys._getframe(1).f_back
            if note and caller and _is_related(caller):
                for recorder in recorders:
                    note(recorder, caller, *arguments)


@functools.cache
def tracer() -> _Tracer:
    """Creates the tracer on first use, because an audit hook cannot be removed."""
    return _Tracer()


def _callers(frame: FrameType | None) -> Iterator[tuple[str, str]]:
    """Yields the module and function name of each frame, from the innermost outwards."""
    while frame:
        yield str(frame.f_globals.get("__name__")), frame.f_code.co_name
        frame = frame.f_back


@functools.cache
def _is_users(module: str) -> bool:
    return Origins().is_users(module)


def _is_related(frame: FrameType) -> bool:
    """Whether a call is made on behalf of the builder, and not by an import, for example."""
    for module, function in _callers(frame):
        if module == "resident._builder" or _is_users(module):
            break
        if function in _UNRELATED_FUNCTIONS or _UNRELATED_MODULES.match(module):
            return False
    return True


def _note_event(recorder: Recorder, caller: FrameType, event: str, *arguments: Any) -> None:
    if event == "open":
        _note_open(recorder, os.fsdecode(arguments[0]), arguments[2])
    elif event == "exec":
        if os.path.isfile(path := getattr(arguments[0], "co_filename", "")):
            _note_open(recorder, path, os.O_RDONLY)
    elif event in ("os.listdir", "os.scandir"):
        _note_path("listing", recorder, caller, arguments[0] or ".")
    elif event in _UNTRACKED_EVENTS:
        _untracked(_UNTRACKED_EVENTS[event])(recorder)
    for place in _WRITING_EVENTS.get(event, ()):
        recorder.note_written(os.fsdecode(arguments[place]), os.getcwd())


def _note_open(recorder: Recorder, path: str, flags: int) -> None:
    access, directory = flags & os.O_ACCMODE, os.getcwd()
    if access != os.O_RDONLY:
        recorder.note_written(path, directory)
    if access != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL):
        recorder.note_read(path, directory, (identity_of(path) or (0, 0, 0))[2])


def _note_native_opens(recorder: Recorder, log: bytes) -> None:
    fields = os.fsdecode(log).split("\0")
    for head, directory, path in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        kind, ctime = head[0], int(head[1:])
        if kind in "wu":
            recorder.note_written(path, directory)
        if kind in "ru":
            recorder.note_read(path, directory, ctime)
        elif kind == "l":
            recorder.note_path("listing", path, directory)
        elif kind == "c":
            recorder.note_untracked(_USED_NETWORK)


def _note_path(kind: Kind, recorder: Recorder, caller: FrameType, path: Any, *_: object) -> None:
    recorder.note_path(kind, os.fsdecode(path), os.getcwd())


def _note_stat(recorder: Recorder, caller: FrameType, path: Any) -> None:
    function = next(name for _, name in _callers(caller) if name not in ("stat", "lstat"))
    _note_path("exists" if _ONLY_FILE_TYPE.match(function) else "identity", recorder, caller, path)


def _note_working_directory(recorder: Recorder, caller: FrameType) -> None:
    recorder.note_working_directory()


def _note_variable(recorder: Recorder, caller: FrameType, environment: object, key: Any) -> None:
    name = os.fsdecode(key)
    reader = next(module for module, _ in _callers(caller) if module not in _ENVIRON_MODULES)
    if _is_users(reader) or not _PROCESS_VARIABLES.match(name):
        recorder.note_variable(name)


_ENVIRON_MODULES = ("os", "collections.abc", "_collections_abc")


def _note_import(recorder: Recorder, caller: FrameType, name: str, *_: object) -> None:
    if name in sys.modules and _is_users(name):  # The recorder finds newly imported modules itself.
        recorder.note("module", name)


def _note_send(recorder: Recorder, caller: FrameType, sender: Any, *_: object) -> None:
    if sender.getpeername():  # This skips asyncio's wake-up socket pair, which has no names.
        _untracked(_USED_NETWORK)(recorder)


def _note_dataset(
    recorder: Recorder, caller: FrameType, source: str, identity: _lease.Identity
) -> None:
    if "://" in source:
        recorder.note_untracked("opened a URL")
    elif not os.path.exists(source):
        recorder.note("dataset", f"{identity.name} {os.fsdecode(identity.socket)}")
    elif os.path.isdir(source) or source.endswith(".json"):
        directory = source if os.path.isdir(source) else os.path.dirname(source)
        _note_path("model", recorder, caller, directory or ".")
    else:
        _note_open(recorder, source, os.O_RDONLY)


def _untracked(what: str) -> Callable[..., None]:
    def note(recorder: Recorder, *_: object) -> None:
        if threading.get_ident() not in recorder.other_threads:
            recorder.note_untracked(what)

    return note
