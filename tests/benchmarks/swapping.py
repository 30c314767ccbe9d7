"""Six processes with a model each take turns on a budget that holds two."""

import random
import subprocess
import time
from statistics import median

from harness import Reader, Server, together, wait_until
from workload import GIB, cpu_seconds

MODELS = 6
REQUESTS = 24
KILLS = 4

PREPARE = """
    import time, torch, transformers, resident.torch
    from resident.torch import resume, resumed, suspend
    torch.set_grad_enabled(False)
    prompt = torch.arange(100, 132).cuda()[None]
    patient = resident.Hints(deadline=120)

    def build():
        torch.manual_seed(seed)
        config = transformers.LlamaConfig(
            vocab_size=128256, hidden_size=4096, intermediate_size=14336, num_hidden_layers=32,
            num_attention_heads=32, num_key_value_heads=8)
        with torch.device("cuda"):
            made = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        return made.eval()

    def forward(model):
        return model(prompt, attention_mask=mask, use_cache=False).logits

    def summary(logits):
        return digest(logits.float().cpu().numpy().tobytes())

    def timed(action):
        torch.cuda.synchronize()
        start = time.perf_counter()
        action()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    def answer():
        with resumed(model, hints=patient):
            logits.zero_()
            graph.replay()
            return summary(logits)

    mask = torch.ones(1, 1, 32, 32, dtype=torch.bool, device="cuda").tril()"""

# The answer of the private model is the oracle. The graph is captured once.
LOAD = """
    private = build()
    expected = summary(forward(private))
    model = resident.torch.share("llama", lambda: private, key=seed, hints=patient)
    del private
    forward(model)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = forward(model)
    torch.cuda.empty_cache()
    suspend(model)
    expected"""

BASELINES = """
    model = build()
    weights = list(model.parameters())
    pageable = timed(lambda: model.to("cpu")), timed(lambda: model.to("cuda"))
    pinned = [torch.empty_like(weight, device="cpu", pin_memory=True) for weight in weights]
    def copy(targets, sources):
        for target, source in zip(targets, sources):
            target.copy_(source, non_blocking=True)
    both_ways = timed(lambda: copy(pinned, weights)), timed(lambda: copy(weights, pinned))
    pageable, both_ways"""

LINK = """
    source = torch.empty(1 << 30, dtype=torch.uint8, pin_memory=True); target = source.cuda()
    source.nbytes / min(timed(lambda: target.copy_(source, non_blocking=True)) for _ in range(5))"""


def reload_into_free_memory(server, reader):
    for name in server.names():
        server.call("Evict", name=name, device=server.device)
    time.sleep(0.3)  # The driver clears freed memory in the background.
    seconds = reader("timed(lambda: resume(model, hints=patient))")
    reader("suspend(model)")
    return seconds


def swap(machine, default_server):
    default_server.stop()
    flags = "--budget=40GiB", "--host-cache=96GiB"
    server = Server(machine, *flags, stderr=subprocess.DEVNULL)
    readers = [Reader(machine) for _ in range(MODELS)]
    together(readers, PREPARE)
    expected = [reader(LOAD, seed=seed) for seed, reader in enumerate(readers)]
    assert len(set(expected)) == MODELS
    wait_until(lambda: server.status().host_cache.resident_bytes > 89 * GIB, pause=0.1)
    wait_until(lambda: not server.status().loads, pause=0.1)

    chance, right, reloads, cpu = random.Random(0), 0, [], []
    for number in chance.choices(range(MODELS), k=REQUESTS):
        loads, before = server.status().load_count, cpu_seconds(server.process)
        seconds = readers[number]("timed(lambda: resume(model, hints=patient))")
        if server.status().load_count > loads:
            reloads.append(seconds)
            cpu.append(cpu_seconds(server.process) - before)
        right += readers[number]("suspend(model); answer()") == expected[number]
    print(f"{right} of {REQUESTS} answers equal the private model's")
    size, link = readers[0]("sum(each.nbytes for each in model.parameters())"), readers[0](LINK)
    into_free = [reload_into_free_memory(server, readers[number]) for _ in range(7)]
    for label, times in {"With an eviction": reloads, "Into free memory": into_free}.items():
        print(
            f"{label}, {len(times)} times: {median(times) * 1e3:.0f} ms, which is"
            f" {size / median(times) / link:.1%} of the link's {link / 1e9:.1f} GB/s"
        )
    print(f"A reload takes {median(cpu) * GIB / size:.4f} CPU seconds a GiB in the server")

    cycle = "timed(lambda: (resume(model), suspend(model)))"
    in_a_row = median(readers[number](f"[{cycle} for _ in range(31)]"))
    paused = median(readers[number](f"time.sleep(0.05); {cycle}") for _ in range(31))
    print(f"Still resident, resume and suspend: {paused * 1e3:.2f} ms after a pause")
    print(f"The same in a row: {in_a_row * 1e3:.2f} ms")

    right = 0
    for number in chance.choices(range(MODELS), k=KILLS):
        readers[number].send("answer()")
        time.sleep(chance.uniform(0, median(reloads)))
        server.kill()
        server = Server(machine, *flags, stderr=subprocess.DEVNULL)
        right += readers[number].receive() == expected[number]
    right += sum(reader("answer()") == own for reader, own in zip(readers, expected, strict=True))
    print(f"With {KILLS} kills of the server, {right} of {KILLS + MODELS} answers are equal")

    for reader in readers[1:]:
        reader.kill()
    readers[0]("del model, graph; import gc; gc.collect()")
    server.stop()
    pageable, pinned = readers[0](BASELINES)
    for label, (away, back) in {"model.to": pageable, "Copies with pinned memory": pinned}.items():
        print(f"{label}: {away * 1e3:,.0f} ms to the host, and {back * 1e3:,.0f} ms back")
