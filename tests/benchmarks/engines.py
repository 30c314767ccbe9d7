"""vLLM and SGLang with shared weights, each beside the stock engine, which must be installed."""

import contextlib
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from harness import Machine, Reader, Server, wait_until
from workload import GIB, alternating

SHAPE = "8B"
KV_BYTES = 4 * GIB

ENVIRONMENT = {"VLLM_NO_USAGE_STATS": 1, "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": 1}
PROMPTS = [list(range(100 * number, 100 * number + 32)) for number in range(1, 5)]

VLLM = """
    import sys, time, torch, vllm, vllm.v1.worker.gpu_worker
    from vllm.lora.request import LoRARequest
    from vllm.lora.ops.triton_ops import utils as lora_kernels
    from vllm.model_executor.model_loader import base_loader
    # Otherwise LoRA's kernel adds partial sums in any order, and no engine repeats its tokens.
    lora_kernels.is_batch_invariant = True
    def post_process(*arguments, process=base_loader.process_weights_after_loading):
        seconds = timed(lambda: (process(*arguments), torch.cuda.synchronize()))
        print(f"Post-processing took {seconds:.3f} s", file=sys.stderr, flush=True)
    base_loader.process_weights_after_loading = post_process
    def start(adapter=None, **options):
        global llm, lora
        lora = adapter and LoRARequest("adapter", 1, adapter)
        defaults = dict(skip_tokenizer_init=True, max_model_len=1024, max_num_seqs=8,
                        max_num_batched_tokens=2048, enable_prefix_caching=False,
                        enable_lora=bool(adapter), gpu_memory_utilization=0.05)
        # With kernels that are tuned by timing, two stock engines round differently too.
        untuned = dict(deterministic=True, combo_kernels=False, benchmark_combo_kernel=False)
        defaults["compilation_config"] = dict(inductor_compile_config=untuned)
        llm = vllm.LLM(**defaults | options)
    def generate(prompt, count, lora):
        sampling = vllm.SamplingParams(temperature=0, max_tokens=count, ignore_eos=True)
        (output,) = llm.generate({"prompt_token_ids": prompt}, sampling, lora_request=lora,
                                 use_tqdm=False)
        return list(output.outputs[0].token_ids)
    def tokens(count=32):
        return [generate(prompt, count, lora) for prompt in prompts]
    def kv_tokens():
        cache = llm.llm_engine.vllm_config.cache_config
        return cache.num_gpu_blocks * cache.block_size"""

SGLANG = """
    import sys, time, torch, sglang
    def start(model, kv_cache_memory_bytes, **options):
        global llm
        llm = sglang.Engine(
            model_path=model, skip_tokenizer_init=True, context_length=1024, log_level="info",
            max_total_tokens=8192, mem_fraction_static=0.9, disable_radix_cache=True,
            attention_backend="triton", sampling_backend="pytorch", grammar_backend="none",
            cuda_graph_max_bs_decode=2, disable_prefill_cuda_graph=True, sleep_on_idle=True,
            **options)
    def tokens(count=32):
        sampling = dict(temperature=0, max_new_tokens=count, ignore_eos=True)
        return [llm.generate(input_ids=prompt, sampling_params=sampling)["output_ids"]
                for prompt in prompts]"""

TIMED = """
    def timed(action):
        start = time.perf_counter()
        action()
        return time.perf_counter() - start"""


class Engine(Reader):
    """A process with an engine's offline API, which logs to a file."""

    def __init__(self, machine, name, prelude):
        self.log = machine.directory / f"{name}.log"
        own = {"VLLM_ENABLE_V1_MULTIPROCESSING": 0, "READER_IS_NOISY": 1}
        with self.log.open("w") as log:
            super().__init__(machine, environment=ENVIRONMENT | own, stderr=log)
        self.send(prelude + TIMED, prompts=PROMPTS)
        self._is_importing = True

    def start(self, **options):
        if self._is_importing:
            self._is_importing = self.receive()
        try:
            self("start(**options)", options=options)
        except Exception:
            print(self.log.read_text()[-5000:])
            raise

    def logged(self, pattern):
        found = re.search(pattern, self.log.read_text())
        return found and float(found[1])


def make_checkpoints(machine, **calls):
    """Each value is a call of a function in checkpoints.py, with {} in the place of its folder."""
    makers = [Reader(machine) for _ in calls]
    for maker, (name, call) in zip(makers, calls.items(), strict=True):
        maker.send(f"from checkpoints import *; {call.format(repr(str(machine.directory / name)))}")
    folders = {name: maker.receive() for maker, name in zip(makers, calls, strict=True)}
    for maker in makers:
        maker.kill()
    return folders


class Case:
    """A stock engine and two with shared weights, which have a server of their own."""

    def __init__(self, name, prelude):
        self.name, self.machine = name, Machine("gpu")
        self.server = Server(self.machine, stderr=subprocess.DEVNULL)
        self.engines = [Engine(self.machine, each, prelude) for each in ("stock", "first", "later")]
        self.stock, self.first, self.later = self.engines

    def start(self, options):
        options = options | {"kv_cache_memory_bytes": KV_BYTES}
        self.first.start(load_format="resident", **options)
        with ThreadPoolExecutor() as pool:
            stock = pool.submit(self.stock.start, **options)
            self.later.start(load_format="resident", **options)
            stock.result()

    def close(self):
        self.machine.close()

    def compare(self):
        expected, *found = (engine("tokens()") for engine in self.engines)
        times = alternating(
            11,
            stock=lambda: self.stock("timed(tokens)"),
            later=lambda: self.later("timed(tokens)"),
        )
        (dataset,) = self.server.call("ListDatasets").datasets
        return {
            "model": self.name,
            "GiB shared": dataset.size / GIB,
            "readers": dataset.replicas[0].lease_count,
            "equal tokens": found == [expected] * 2,
            "stock tokens/s": 32 * len(PROMPTS) / min(times["stock"]),
            "of stock's rate": min(times["stock"]) / min(times["later"]),
            "by medians": median(times["stock"]) / median(times["later"]),
            "stock reads, s": self.stock.logged(r"Loading weights took ([\d.]+) s"),
            "later maps, s": self.later.logged(r"Resident mapped .* in ([\d.]+) seconds"),
            "stock post-processes, s": self.stock.logged(_POST_PROCESSING),
            "later post-processes, s": self.later.logged(_POST_PROCESSING),
            "stock loads, s": self.stock.logged(_WHOLE_LOAD),
            "later loads, s": self.later.logged(_WHOLE_LOAD),
            "later's own GiB": self.later.logged(r"Model loading took ([\d.]+) GiB"),
        }


_POST_PROCESSING = r"Post-processing took ([\d.]+) s"
_WHOLE_LOAD = r"(?:Model loading took .* and |Load weight end. elapsed=)([\d.]+) s"


def _compare(report, prelude, cases, then=lambda case: None):
    """Starts the cases at the same time, and measures them one by one."""
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(contextlib.closing(Case(name, prelude))) for name in cases]
        with ThreadPoolExecutor(len(cases)) as pool:
            list(pool.map(Case.start, started, cases.values()))
        rows = [case.compare() for case in started]
        report.table(f"A later engine: {', '.join(cases)}", rows)
        for row in rows:
            rate = row["of stock's rate"]
            report.target(f"{row['model']}: tokens a second, of stock's", rate, at_least=0.98)
            if row["stock reads, s"] and row["later maps, s"]:
                share = row["later maps, s"] / row["stock reads, s"]
                report.target(f"{row['model']}: time to weights, of stock's", share, at_most=0.25)
        then(started[0])
        assert all(row["equal tokens"] for row in rows)


def vllm(machine, server, report):
    folders = make_checkpoints(
        machine,
        plain=f"llama({{}}, {SHAPE!r}, device='cuda')",
        awq=f"llama({{}}, {SHAPE!r}, device='cuda', dtype=torch.float16, awq=True)",
        experts="llama({}, 'small', device='cuda', experts=8)",
        adapter=f"lora({{}}, {SHAPE!r})",
    )
    plain = {"model": folders["plain"]}
    cases = {"bf16": plain | {"enable_sleep_mode": True}, "AWQ": {"model": folders["awq"]}}
    cases["experts"] = {"model": folders["experts"]}
    _compare(report, VLLM, cases, lambda case: _sleep(report, case))
    cases = {
        "LoRA": plain | {"adapter": folders["adapter"]},
        "FP8": plain | {"quantization": "fp8"},
    }
    _compare(report, VLLM, cases, _check_adapter)


def _check_adapter(case):
    assert case.later("tokens()[0] != generate(prompts[0], 32, None)"), "the adapter did nothing"


def _sleep(report, case):
    def cycle(engine, between=lambda: None):
        sleep = engine("timed(llm.sleep)")
        between()
        time.sleep(0.3)  # The driver clears freed memory in the background.
        wake = engine("timed(llm.wake_up)")
        assert engine("tokens(4)") == expected
        return sleep, wake

    def evict():
        wait_until(lambda: not server.call("GetDataset", name=name).dataset.replicas[0].lease_count)
        server.call("Evict", name=name, device=server.device)

    server, expected = case.server, case.stock("tokens(4)")
    (name,) = server.names()
    firsts = cycle(case.stock)[0], case.first("timed(llm.sleep)")
    wait_until(lambda: server.status().host_cache.resident_bytes and not server.status().loads)
    found = alternating(
        5,
        stock=lambda: cycle(case.stock),
        resident=lambda: cycle(case.later),
        evicted=lambda: cycle(case.later, evict),
    )
    stock, resident, evicted = ([*map(median, zip(*each, strict=True))] for each in found.values())
    rows = [
        {"engine": "stock", "first sleep": firsts[0], "sleep": stock[0], "wake": stock[1]},
        {"engine": "resident", "first sleep": firsts[1], "sleep": resident[0], "wake": resident[1]},
        {"engine": "evicted", "first sleep": None, "sleep": evicted[0], "wake": evicted[1]},
    ]
    report.table("Sleep and wake, in seconds", rows)
    case.later("llm.sleep()")
    print(f"Two sleeping engines hold {server.status().host_cache.resident_bytes / GIB:.1f} GiB")
    report.target("Sleep, of stock's time", resident[0] / stock[0], at_most=1 / 3)
    report.target("Wake while resident, of stock's time", resident[1] / stock[1], at_most=0.5)
    report.target("Wake from the host cache, of stock's time", evicted[1] / stock[1], at_most=1.1)


def kv_cache(machine, server, report):
    """Each engine is given 30 GiB, and starts while nothing else changes on the GPU."""
    order = {"stock": "auto", "first": "resident", "later": "resident", "restarted": "resident"}
    engines = {name: Engine(machine, name, VLLM) for name in order}
    model = make_checkpoints(machine, plain=f"llama({{}}, {SHAPE!r}, device='cuda')")["plain"]
    share = 30 * GIB / server.status().devices[0].total_bytes
    rows = []
    for (name, load_format), engine in zip(order.items(), engines.values(), strict=True):
        engine.start(
            model=model, load_format=load_format, gpu_memory_utilization=share, enforce_eager=True
        )
        rows.append(
            {
                "engine": name,
                "KV tokens": engine("kv_tokens()"),
                "weights, s": engine.logged(r"Resident mapped .* in ([\d.]+) seconds")
                or engine.logged(r"Loading weights took ([\d.]+) s"),
                "whole load, s": engine.logged(_WHOLE_LOAD),
            }
        )
        for ended in {"stock": ["stock"], "later": ["first", "later"]}.get(name, []):
            engines[ended].kill()
    report.table("The KV cache of an engine that may use 30 GiB", rows)
    error = max(abs(row["KV tokens"] / rows[0]["KV tokens"] - 1) for row in rows)
    report.target("The KV cache's largest difference from stock's", error, at_most=0.02)
    share = rows[2]["weights, s"] / rows[0]["weights, s"]
    report.target("A later engine's time to weights, of stock's", share, at_most=0.25)
    shutil.rmtree(model)


def sglang(machine, server, report):
    model = make_checkpoints(machine, plain=f"llama({{}}, {SHAPE!r}, device='cuda')")["plain"]
    cases = {"bf16": {"model": model}, "FP8": {"model": model, "quantization": "fp8"}}
    _compare(report, SGLANG, cases)
