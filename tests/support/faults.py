"""Gives orders to tests/faults, which fails a process's Nth call of a kind."""

import contextlib
import itertools
import mmap
import os
import random
import struct

from harness import HOME

KINDS = [None, "driver", "file", "socket"]
MODES = ["once", "for good", "kill"]
ORDERS = struct.Struct("qqq64s")


class Faults:
    def __init__(self, machine):
        path = machine.write("orders", bytes(ORDERS.size))
        with open(path, "r+b") as file:
            self._orders = mmap.mmap(file.fileno(), 0)
        preload = f"{os.environ.get('LD_PRELOAD', '')} {HOME}/tests/bin/libfaults.so"
        self.environment = {"LD_PRELOAD": preload, "FAULT_ORDERS": path}

    @contextlib.contextmanager
    def at(self, nth, kind, mode):
        self._orders[8:] = ORDERS.pack(0, MODES.index(mode), nth, b"")[8:]
        self._orders[0] = KINDS.index(kind)
        try:
            yield
        finally:
            self.end()

    def end(self):
        self._orders[0] = 0

    def failed(self):
        """The function that was the Nth, or "" if there were fewer calls."""
        return ORDERS.unpack(self._orders)[3].rstrip(b"\0").decode()

    def sweep(self, kind, mode, attempt, is_long):
        """Runs `attempt` with a context that fails the Nth call, until there is no such call.

        Unless `is_long`, it takes about five, spread evenly.
        """
        many = 1 << 30
        attempt(self.at(many, kind, mode))
        calls = many - ORDERS.unpack(self._orders)[2]
        step = 1 if is_long else max(1, calls // 5)
        first = random.Random(kind + mode).randint(1, step)
        for done, nth in enumerate(itertools.count(first, step)):
            try:
                attempt(self.at(nth, kind, mode))
            except BaseException:
                print(f"call {nth} was {self.failed()}")
                raise
            if not self.failed():
                assert done > 0, "no call was failed"
                return done
