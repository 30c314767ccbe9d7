"""The plug-ins' own options, and the checks of an engine's version and features."""

from __future__ import annotations

import dataclasses
import difflib
import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import resident

LOAD_FORMAT = "resident"


@dataclasses.dataclass(frozen=True)
class Options:
    """The keys that are Resident's. docs/engines.md describes them.

    Attributes:
        others: The remaining keys, which go to the engine's own loader.
    """

    priority: int = 0
    deadline: float = 60
    sleep_after: float | None = None
    others: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def parse(cls, given: object) -> Options:
        if not isinstance(given, Mapping):
            raise ValueError(f"--model-loader-extra-config must be a JSON object, not {given!r}")
        others = dict(given)
        own = {key: others.pop(key) for key in _EXPECTED if key in others}
        for key in others:
            for meant in difflib.get_close_matches(str(key).lower(), _EXPECTED, 1, cutoff=0.7):
                raise ValueError(f'--model-loader-extra-config has "{key}". Write "{meant}".')
        for key, value in own.items():
            is_seconds = type(value) in (int, float) and 0 <= value < math.inf
            if not (type(value) is int if key == "priority" else is_seconds):
                raise ValueError(
                    f'"{key}" in --model-loader-extra-config must be {_EXPECTED[key]}, not'
                    f" {value!r}"
                )
        options = cls(**own, others=others)
        options.hints()  # Hints checks the priority's range.
        return options

    def hints(self, private_bytes: int = 0) -> resident.Hints:
        return resident.Hints(
            priority=self.priority, deadline=self.deadline, private_bytes=private_bytes
        )


_EXPECTED = {
    "priority": "an integer",
    "deadline": "a number of seconds, 0 or more",
    "sleep_after": "a number of seconds, 0 or more",
}


def refuse_unsupported(features: Mapping[str, object]) -> None:
    """Each key describes a feature that cannot work, and its value is true if it is in use."""
    for feature, is_used in features.items():
        if is_used:
            raise ValueError(f"--load-format resident does not work with {feature}.")


def check_version(engine: str, version: str, tested: Sequence[str], log: logging.Logger) -> None:
    """Refuses a version that is older than the first of `tested`, and warns of an untested one."""
    if _minor_of(version) in map(_minor_of, tested):
        return
    known = f"Resident {resident.__version__} is tested with {engine} {' and '.join(tested)}"
    if (0, 0) < _minor_of(version) < _minor_of(tested[0]):
        raise ValueError(f"{known}, and cannot work with {version}. Upgrade {engine}.")
    log.warning(
        "%s, and not with %s. If the engine fails, use one of those versions, upgrade Resident, or"
        " leave out --load-format resident.",
        known,
        version,
    )


def _minor_of(version: str) -> tuple[int, ...]:
    """A build from a source tree may have no version, and then gets (0, 0)."""
    found = re.match(r"(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else (0, 0)
