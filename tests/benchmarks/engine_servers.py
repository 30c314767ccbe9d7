"""`vllm serve` with shared weights: a standby takes over, and five models take turns."""

import json
import random
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path
from statistics import median

import engines
from engines import ENVIRONMENT, KV_BYTES, PROMPTS, VLLM, Engine, make_checkpoints
from harness import Server, wait_until
from workload import GIB

MODELS = 5
REQUESTS = 30
START_SECONDS = 600

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Endpoint:
    def __init__(self, machine, model, **options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self.model = f"http://127.0.0.1:{port}", model
        self.log = machine.directory / f"{port}.log"
        command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model]
        command += ["--host=127.0.0.1", f"--port={port}", "--load-format=resident"]
        command += ["--model-loader-extra-config", json.dumps(options), "--skip-tokenizer-init"]
        command += ["--max-model-len=1024", "--max-num-seqs=8", "--max-num-batched-tokens=2048"]
        command += [f"--kv-cache-memory-bytes={KV_BYTES}", "--no-enable-prefix-caching"]
        with self.log.open("w") as log:
            self.process = machine.start(
                [*command, "--enforce-eager"], ENVIRONMENT, stdout=log, stderr=log
            )
        self.machine = machine

    def await_start(self):
        deadline = time.monotonic() + START_SECONDS
        while "Application startup complete" not in (log := self.log.read_text()):
            assert self.process.poll() is None, log[-5000:]
            assert time.monotonic() < deadline, log[-5000:]
            time.sleep(0.2)

    def complete(self, count):
        """Returns the seconds until the first token, and the tokens."""
        request = {"model": self.model, "prompt": PROMPTS[0], "max_tokens": count, "stream": True}
        request |= {"temperature": 0, "ignore_eos": True, "return_token_ids": True}
        headers = {"Content-Type": "application/json"}
        post = urllib.request.Request(
            f"{self.url}/v1/completions", json.dumps(request).encode(), headers
        )
        start, times, tokens = time.perf_counter(), [], []
        with _direct.open(post, timeout=START_SECONDS) as reply:
            for line in reply:
                if line.startswith(b"data: {"):
                    event = json.loads(line.removeprefix(b"data: "))
                    if "error" in event:
                        return None, event["error"]
                    tokens += event["choices"][0]["token_ids"]
                    times.append(time.perf_counter() - start)
        return times[0], tokens

    def kill(self):
        """Kills the API server and its engine, as the end of a container does."""
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        children = [pid for task in tasks for pid in task.read_text().split()]
        subprocess.run(["kill", "-KILL", str(self.process.pid), *children], check=False)
        self.process.wait()


def _start_models(machine, numbers, oracles, endpoints):
    """Starts an endpoint for each of a few models, and returns a stock engine's tokens for them.
    The first model also gets an active engine, which is the first of the `endpoints`."""
    call = f"llama({{}}, {engines.SHAPE!r}, device='cuda'"
    folders = make_checkpoints(machine, **{f"model-{n}": f"{call}, seed={n})" for n in numbers})
    if not endpoints:
        endpoints.append(
            Endpoint(machine, folders["model-0"], deadline=START_SECONDS, sleep_after=3)
        )
    endpoints += (
        Endpoint(machine, each, deadline=START_SECONDS, sleep_after=0) for each in folders.values()
    )
    expected = []
    for number, model in zip(numbers, folders.values(), strict=True):
        oracles[number].start(model=model, enforce_eager=True, kv_cache_memory_bytes=GIB)
        expected.append(oracles[number]("generate(prompts[0], 8, None)"))
        oracles[number].kill()
    for endpoint in endpoints:
        endpoint.await_start()
    for folder in folders.values():  # The disk cannot hold all the checkpoints.
        for weights in Path(folder).glob("*.safetensors"):
            weights.unlink()
    return expected


def serve(machine, default_server, report):
    default_server.stop()
    flags = "--budget=38GiB", "--host-cache=80GiB"
    server = Server(machine, *flags, stderr=subprocess.DEVNULL)
    oracles = [Engine(machine, f"stock-{number}", VLLM) for number in range(MODELS)]
    started, expected = [], []
    try:
        for numbers in (range(3), range(3, MODELS)):
            expected += _start_models(machine, numbers, oracles, started)
        assert len(set(map(tuple, expected))) == MODELS
        active, *endpoints = started
        _take_turns(server, report, endpoints, expected)

        server.kill()
        server = Server(machine, *flags, stderr=subprocess.DEVNULL)
        right = [each.complete(8)[1] for each in endpoints] == expected
        print(f"After a kill of Resident's server, all five answer right: {right}")

        assert active.complete(8)[1] == expected[0]
        active.kill()
        seconds, tokens = endpoints[0].complete(8)
        print(f"The sleeping standby's first token comes after {seconds:.3f} s")
        report.target("A standby's seconds to its first token", seconds, at_most=1)
        assert (right, tokens) == (True, expected[0])
    finally:
        for endpoint in started:
            if endpoint.process.poll() is None:
                endpoint.kill()
        server.stop()


def _take_turns(server, report, endpoints, expected):
    wait_until(lambda: not server.status().loads and not server.status().lease_count < MODELS)
    for endpoint in endpoints:  # An engine's first request compiles some kernels.
        endpoint.complete(8)
    times, right = {"still resident": [], "from the host cache": []}, 0
    for number in random.Random(0).choices(range(MODELS), k=REQUESTS):
        loads = server.status().load_count
        seconds, tokens = endpoints[number].complete(8)
        was_loaded = server.status().load_count > loads
        times["from the host cache" if was_loaded else "still resident"].append(seconds)
        right += tokens == expected[number]
    rows = [
        {"weights": place, "requests": len(found), "median": median(found), "slowest": max(found)}
        for place, found in times.items()
        if found
    ]
    report.table(f"Seconds to the first token. {right} of {REQUESTS} answers are right.", rows)
    report.target("Seconds to the first token, after an eviction", rows[-1]["median"], at_most=0.7)
    assert right == REQUESTS
