"""Operations that run the `resident` command, because the C API does not offer them."""

from __future__ import annotations

import json
import os
from typing import Any

from resident import _errors
from resident._lease import Identity, Socket
from resident._programs import path_of


def run(command: str, socket: Socket, *arguments: str, text: bytes = b"") -> bytes:
    """Runs a command with `text` as its input. Returns its output, or raises its error."""
    import subprocess

    flags = [] if socket is None else [f"--socket={os.fsdecode(socket)}"]
    line = [str(path_of("resident")), command, *flags, *arguments]
    done = subprocess.run(line, input=text, capture_output=True, check=False)
    if done.returncode:
        raise (
            _errors.exception(**json.loads(done.stdout))
            if done.stdout
            else RuntimeError(os.fsdecode(done.stderr).strip())
        )
    return done.stdout


def list_datasets(socket: Socket) -> list[dict[str, Any]]:
    """Returns each dataset as the JSON form of residency.proto's Dataset."""
    return list(json.loads(run("ls", socket, "--json"))["datasets"])


def describe_dataset(name: str, socket: Socket) -> dict[str, Any]:
    """For a builder's plain name, returns the newest entry that is not a model's structure."""
    shown = json.loads(run("show", socket, "--json", "--json-errors", "--", name))
    entries = shown.get("datasets") or [shown["dataset"]]
    return dict(max(reversed(entries), key=lambda entry: ".structure-" not in entry["name"]))


def evict_unless_wanted(identity: Identity) -> None:
    """Frees a dataset's memory, unless it has a reader or a registered name."""
    socket = os.fsdecode(identity.socket) or None
    datasets = list_datasets(socket)
    named = {
        replica["id"] for one in datasets if not one["automatic"] for replica in one["replicas"]
    }
    own = (
        replica for one in datasets if one["name"] == identity.name for replica in one["replicas"]
    )
    if any(replica["id"] not in named and not replica["lease_count"] for replica in own):
        run("evict", socket, f"--device={identity.device}", "--", identity.name)
