"""Random work by one client, its record, and the model that all the records must fit.

In the model each name is a register. A write or a removal takes effect at some time between its
call and its reply, and may do so twice there, because a call is repeated when its server dies.
What is published is durable, and so cannot be registered over until it is removed.
"""

import bisect
import collections
import contextlib
import dataclasses
import itertools
import json
import math
import os
import random
import time

from operations import Operations, as_the_first_release, seed_of, write_file

NAMES = [f"name{number}" for number in range(6)]
WEIGHTS = {
    "open": 10,
    "release": 6,
    "suspend": 3,
    "register": 3,
    "publish": 2,
    "build": 2,
    "evict": 2,
    "remove": 1,
}
REFUSALS = {
    "open": {"DATASET_NOT_FOUND"},
    "register": {"SUPERSEDED", "DATASET_DURABLE"},
    "publish": {"SUPERSEDED"},
    "evict": {"DATASET_NOT_FOUND", "REPLICA_IN_USE"},
    "remove": {"DATASET_NOT_FOUND"},
}


class Worker:
    def __init__(self, number):
        self.random = random.Random(number)
        self.seeds = itertools.count(number << 24)
        self.do = Operations(timeout=60)
        self.held = []
        self.log = os.open(f"{number}.history", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def run(self):
        """Until it is killed. A call is on record before it is made."""
        while True:
            (kind,) = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
            kind = "release" if len(self.held) > 8 else kind
            name, seed = self.random.choice(NAMES), next(self.seeds)
            self._note(kind=kind, name=name, seed=seed, start=time.monotonic())
            release = as_the_first_release if self.random.random() < 0.2 else contextlib.nullcontext
            try:
                with release():
                    outcome = getattr(self, kind)(name, seed) or {}
            except Exception as error:
                reason = getattr(error, "reason", None)
                outcome = {"error": reason if reason in REFUSALS.get(kind, ()) else repr(error)}
            self._note(end=time.monotonic(), **outcome)

    def _note(self, **fields):
        os.write(self.log, json.dumps(fields).encode() + b"\n")

    def _hold(self, dataset):
        seed = seed_of(dataset)
        self.held.append((dataset, seed))
        return {"version": dataset.version, "seen": seed}

    def open(self, name, _):
        spills = self.random.random() < 0.25
        return self._hold(self.do.open(name, gpu_bytes=1 if spills else None))

    def release(self, *_):
        if self.held:
            dataset, seed = self.held.pop(self.random.randrange(len(self.held)))
            dataset.resume(timeout=60)
            assert seed_of(dataset) == seed, "a reader's bytes changed"
            dataset.close()

    def suspend(self, *_):
        if self.held:
            dataset, _ = self.random.choice(self.held)
            if not dataset._identity.gpu_bytes:
                dataset.suspend()

    def register(self, name, seed):
        return {"version": self.do.register(name, write_file(seed, seed)), "seen": seed}

    def publish(self, name, seed):
        return self._hold(self.do.publish(name, seed))

    def build(self, _, seed):
        key = self.random.randrange(16)
        assert self._hold(self.do.build("built", key))["seen"] == key, "another key's bytes"

    def evict(self, name, _):
        self.do.evict(name)

    def remove(self, name, _):
        self.do.remove(name)


@dataclasses.dataclass
class Call:
    kind: str
    name: str
    seed: int
    start: float
    end: float = math.inf
    version: int | None = None
    seen: int | None = None
    error: str | None = None
    answered: bool = True

    @property
    def worked(self):
        return self.answered and self.error is None


def read_calls(path, certainly_over):
    """A call whose client was killed may still take effect, until `certainly_over`."""
    lines = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
    unanswered = {"end": certainly_over, "answered": False}
    pairs = itertools.zip_longest(lines[::2], lines[1::2], fillvalue=unanswered)
    return [Call(**call, **reply) for call, reply in pairs]


class _Latest:
    """The greatest `field` of the calls whose `event`, start or end, came before a given time."""

    def __init__(self, calls, event, field):
        pairs = sorted((getattr(call, event), getattr(call, field)) for call in calls)
        self.moments = [moment for moment, _ in pairs]
        values = (value for _, value in pairs)
        self.greatest = list(itertools.accumulate(values, max, initial=-math.inf))

    def before(self, moment):
        return self.greatest[bisect.bisect_left(self.moments, moment)]


def violations(calls):
    """Yields each call that the model cannot explain, with the cause."""
    for call in calls:
        if call.error and call.error not in REFUSALS.get(call.kind, ()):
            yield "an error", call
    by_name = collections.defaultdict(list)
    for call in calls:
        if call.kind in ("open", "register", "publish", "remove"):
            by_name[call.name].append(call)
    for same_name in by_name.values():
        yield from _violations_of_one_name(same_name)


def _violations_of_one_name(calls):
    writes = {call.seed: call for call in calls if call.kind in ("register", "publish")}
    publishes = [call for call in calls if call.kind == "publish"]
    # When a call that may have taken effect ended, and when one that certainly has began.
    possible_removal = _Latest((call for call in calls if call.kind == "remove"), "start", "end")
    possible_publish = _Latest(publishes, "start", "end")
    last_publish = _Latest((call for call in publishes if call.worked), "end", "start")
    last_change = _Latest((c for c in calls if c.worked and c.kind != "open"), "end", "start")
    newest = _Latest((call for call in calls if call.version), "end", "version")
    seeds = {}

    for call in calls:
        if call.version:
            if seeds.setdefault(call.version, call.seen) != call.seen:
                yield "one version with two contents", call
            if call.version < newest.before(call.start):
                yield "an older version than one already seen", call
            write = writes.get(call.seen)
            if write is None or write.start > call.end or (call.kind != "open" and write != call):
                yield "bytes that nobody had written there", call
            elif write.end < last_change.before(call.start):
                yield "bytes that had been replaced or removed", call
        absent_since = possible_removal.before(call.end)
        if call.kind == "open" and call.error == "DATASET_NOT_FOUND":
            if absent_since < last_change.before(call.start):
                yield "a lost registration", call
        elif call.error == "DATASET_DURABLE":
            if possible_publish.before(call.end) <= last_change.before(call.start):
                yield "a refusal with no durable data", call
        elif (
            call.kind == "register"
            and call.worked
            and absent_since < last_publish.before(call.start)
        ):
            yield "a source in place of durable data", call
