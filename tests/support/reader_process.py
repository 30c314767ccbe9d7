"""A reader that a test steers: it runs each line of JSON as Python, and answers with another."""

import ast
import ctypes
import hashlib
import json
import os
import re
import sys
import time
from pathlib import Path

import cuda_driver
import resident


def digest(data):
    return hashlib.sha256(data).hexdigest()


def bytes_of(tensor):
    if tensor.device == "cpu":
        return ctypes.string_at(tensor.address, tensor.nbytes)
    cuda_driver.use_device(int(tensor.device.removeprefix("cuda:")))
    return cuda_driver.download(tensor.address, tensor.nbytes)


def digests(dataset):
    return {name: digest(bytes_of(tensor)) for name, tensor in dataset.items()}


def descriptor_count():
    return len(os.listdir("/proc/self/fd"))


def evaluate(code, names):
    """The value of the last statement, if that is an expression."""
    module = ast.parse(code)
    last = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else ast.Constant(None)
    exec(compile(module, "<test>", "exec"), names)
    return eval(compile(ast.fix_missing_locations(ast.Expression(last)), "<test>", "eval"), names)


def _await_keeper():
    """GCC's ASan leaves its allocator locked in a child, if another thread was in it at the fork.
    libresident's thread is in it as it starts, and not once it sleeps."""
    for stat in Path("/proc/self/task").glob("*/stat"):
        while re.search(r"\(resident\) [^S]", stat.read_text()):
            time.sleep(0.001)


def main():
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        os.register_at_fork(before=_await_keeper)
    answers = sys.stdout
    if os.environ.pop("READER_IS_NOISY", None):  # What its libraries print is not an answer.
        answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    names = {**globals(), "resident": resident}
    for line in sys.stdin:
        code, values = json.loads(line)
        names.update(values)
        try:
            answer = {"value": evaluate(code, names)}
        except Exception as error:
            answer = {"error": [type(error).__name__, getattr(error, "reason", None), str(error)]}
        print(json.dumps(answer, default=repr), file=answers, flush=True)


if __name__ == "__main__":
    main()
