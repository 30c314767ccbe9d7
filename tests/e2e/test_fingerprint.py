"""The default key: the same in every process, and another whenever the data may be."""

import pytest

from harness import RemoteError

pytestmark = [pytest.mark.backends("host"), pytest.mark.nosan]

PROGRAM = """
import collections, dataclasses, enum, functools, logging, pathlib, re, sys, threading
from random import shuffle
import numpy, helpers, options
from resident._builder import Builder

SCALE = 2
LOG, LOCK = logging.getLogger("build"), threading.Lock()
WORDS = {"red", "green", "blue", frozenset({1, "a"})}
CYCLE = [1]; CYCLE.append(CYCLE)
UNUSED = 1

class Mode(enum.Enum):
    FAST = "fast"

@dataclasses.dataclass
class Settings:
    depth: int = 3
    def describe(self):
        return self.depth + 10

@functools.lru_cache
def cached():
    return 11

@numpy.errstate(all="ignore")
def decorated():
    return 12

def depth_in(module):
    return module.DEPTH * depth_in.factor
depth_in.factor = 21
named = functools.update_wrapper(functools.partial(depth_in, 22), depth_in)

def make(rows, weights):
    def build(extra=13, *, pattern=re.compile("a+")):
        import lazy
        with LOCK:
            LOG.info("building", file=sys.stderr)
        return (rows, weights, SCALE, WORDS, CYCLE, Mode.FAST, Settings(), cached(), decorated(),
                helpers.double(1), [x + 14 for x in range(3)], "weights.npy", "log.txt",
                depth_in(options), named, shuffle, {"a": 23}.values(),
                pathlib.Path("model"), "BASE.FVECS", "lora", collections.OrderedDict(a=15))
    return functools.partial(build, 16)

print(Builder(make(17, numpy.arange(5000) * 18), None).key)
"""

FILES = {
    "main.py": PROGRAM,
    "helpers.py": "def double(x):\n    return 2 * x\ndef other():\n    return 19",
    "options.py": "DEPTH = 1",
    "lazy.py": "from deeper import *\nVALUE = 20",
    "deeper.py": "MORE = 1",
    "weights.npy": "first",
    "BASE.FVECS": "first",
    "lora/adapter_config.json": "{}",
    "lora/adapter_model.safetensors": "first",
    "log.txt": "first",
    "model/config.json": "{}",
    "model/model.safetensors": "first",
}

MATTERS = [
    *(("main.py", f"{number}", "99") for number in [*range(10, 19), 21, 22, 23]),
    ("options.py", "1", "22"),
    ("deeper.py", "1", "2"),
    ("main.py", "SCALE = 2", "SCALE = 2.0"),
    ("main.py", '"green"', '"grey"'),
    ("main.py", '"fast"', '"slow"'),
    ("main.py", '"a+"', '"b+"'),
    ("main.py", "int = 3", "int = 4"),
    ("main.py", "x + 14", "x - 14"),
    ("main.py", "arange(5000)", "arange(5000).reshape(2, -1)"),
    ("helpers.py", "2 * x", "3 * x"),
    ("lazy.py", "20", "21"),
    ("weights.npy", "first", "other"),
    ("BASE.FVECS", "first", "other"),
    ("lora/adapter_model.safetensors", "first", "other"),
    ("model/model.safetensors", "first", "other"),
]

DOES_NOT = [
    ("main.py", "\nSCALE", "\n\n# A comment moves the code.\nSCALE"),
    ("main.py", "UNUSED = 1", "UNUSED = 2; import lazy"),
    ("helpers.py", "19", "99"),
    ("log.txt", "first", "longer"),
]


@pytest.fixture
def key(machine):
    for name, text in FILES.items():
        machine.write(name, text.encode())
    return lambda seed: (
        machine.run("python3", "main.py", environment={"PYTHONHASHSEED": seed}).stdout
    )


def test_each_edit_that_may_change_the_data_changes_the_key(machine, key):
    before = key(0)
    for seed, (name, old, new) in enumerate(MATTERS):
        assert old in FILES[name]
        machine.write(name, FILES[name].replace(old, new).encode())
        assert key(seed) != before, (old, new)
        machine.write(name, FILES[name].encode())
        if not name.endswith(".py"):  # It is a new file now.
            before = key(seed)


def test_no_other_edit_does_nor_the_order_of_sets(machine, key):
    keys = {key(0)}
    for seed, (name, old, new) in enumerate(DOES_NOT, 1):
        machine.write(name, FILES[name].replace(old, new).encode())
        keys.add(key(seed))
    assert len(keys) == 1


def test_a_builder_that_counts_its_calls_is_called_once(server, reader):
    assert reader("""
        import numpy
        calls = []
        def build():
            calls.append(1)
            return numpy.ones(1)
        held = [resident.get_or_create("a", build) for _ in range(3)]
        calls""") == [1]


def test_a_value_with_no_fingerprint_is_named(server, reader):
    reader("import numpy; rows = (row for row in [1]); build = lambda: numpy.array(list(rows))")
    with pytest.raises(RemoteError, match=r"TypeError.*the variable 'rows'.*generator.*Give a key"):
        reader("resident.get_or_create('a', build)")
    assert reader("resident.get_or_create('a', build, key='one').nbytes") == 8
