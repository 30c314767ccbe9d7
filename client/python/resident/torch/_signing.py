"""Signs pickles so that only the same user's processes on the same host accept them.

Loading a pickle runs code, and a dataset may come from another tenant or node. So each pickle is
signed with a secret that never leaves the user's files on that host.
"""

from __future__ import annotations

import contextlib
import hmac
import os
import tempfile
from pathlib import Path

_SIGNATURE_SIZE = 32


def sign(data: bytes, purpose: str) -> bytes:
    """Returns `data` preceded by a signature that is valid only for `purpose`."""
    return _signature(data, purpose) + data


def verify(signed: bytes, purpose: str) -> bytes:
    """Returns the data if it was signed for `purpose`, and otherwise raises PermissionError."""
    signature, data = signed[:_SIGNATURE_SIZE], signed[_SIGNATURE_SIZE:]
    if not hmac.compare_digest(signature, _signature(data, purpose)):
        raise PermissionError(
            "it was shared by another user, host or container, or another builder with the same key"
        )
    return data


def _signature(data: bytes, purpose: str) -> bytes:
    return hmac.digest(_secret(), f"{purpose}\n".encode() + data, "sha256")


def _secret() -> bytes:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "resident")
    path = state / f"secret-{os.uname().nodename}"  # A home directory may be shared by nodes.
    if not path.exists():
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=state, buffering=0) as new:
            new.write(os.urandom(_SIGNATURE_SIZE))
            with contextlib.suppress(FileExistsError):  # If processes race, the first one wins.
                os.link(new.name, path)
    secret, status = path.read_bytes(), path.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077 or len(secret) != _SIGNATURE_SIZE:
        raise PermissionError(f"{path} is damaged, or other users have access to it. Remove it")
    return secret
