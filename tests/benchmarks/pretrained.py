"""How long from_pretrained takes, with and without Resident. Each load is its process's first."""

from statistics import median

from harness import MIB, Reader, together, wait_until
from models import save_llama
from workload import GIB

TRIALS = 3

# The imports and the CUDA context come before any clock starts, for every way of loading.
PREPARE = """
    import gc, time, torch, transformers, resident.torch
    from transformers import AutoModelForCausalLM, LlamaForCausalLM
    transformers.logging.set_verbosity_error(); transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    prompt = torch.arange(100, 132).cuda()[None]

    def timed(action):
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = action()
        torch.cuda.synchronize()
        return result, time.perf_counter() - start

    def load_plainly():
        return AutoModelForCausalLM.from_pretrained(path, device_map="cuda")

    def load_and_move():
        return AutoModelForCausalLM.from_pretrained(path).to("cuda")

    def load_shared():
        return resident.torch.from_pretrained(AutoModelForCausalLM, path)"""

RUN = "resident", "run", "--"


def from_pretrained(machine, server):
    path = save_llama(machine)
    small = machine.write("small.bin", bytes(64 * MIB))
    fresh = [Reader(machine) for _ in range(3 * TRIALS + 3)]
    unedited = [Reader(machine, prefix=RUN) for _ in range(3)]
    stranger = Reader(machine, environment={"XDG_STATE_HOME": machine.directory / "other"})
    together([*fresh, *unedited, stranger], PREPARE, path=path)

    holders = []

    def drop_models():
        while holders:
            holders.pop()("model = None; gc.collect(); torch.cuda.empty_cache()")

    def load(reader, way):
        """The seconds, and the most that torch reserved."""
        holders.append(reader)
        return reader(f"model, seconds = timed({way}); seconds, torch.cuda.max_memory_reserved()")

    def load_alone(reader, way):
        drop_models()
        return load(reader, way)

    def load_first(reader, way, has_context=True):
        drop_models()
        server.await_leases(0)
        for name in server.names():
            server.call("Unregister", name=name)
        if has_context:
            server.register("small", small)
        else:
            wait_until(lambda: not server.status().devices[0].has_context)
        return load(reader, way)

    plain = [fresh.pop() for _ in range(TRIALS)]
    rows = {"Plain": [load_alone(reader, "load_plainly") for reader in plain]}
    rows["Plain, again"] = [load_alone(plain[0], "load_plainly") for _ in range(2)]
    rows["Plain, and .to('cuda')"] = [load_alone(fresh.pop(), "load_and_move")]
    rows["The first, after rest"] = [load_first(fresh.pop(), "load_shared", has_context=False)]
    rows["The first"] = [load_first(fresh.pop(), "load_shared") for _ in range(TRIALS)]
    rows["A later one"] = [load(reader, "load_shared") for reader in fresh]
    rows["A later one, in another container"] = [load(stranger, "load_shared")]
    rows["resident run, the first"] = [load_first(unedited[0], "load_plainly")]
    rows["resident run, a later one"] = [load(unedited[1], "load_plainly")]
    rows["resident run, a later one with .to('cuda')"] = [load(unedited[2], "load_and_move")]

    baseline = min(seconds for seconds, _ in rows["Plain"] + rows["Plain, again"])
    for label, results in rows.items():
        seconds, reserved = zip(*results, strict=True)
        print(
            f"{label}: {', '.join(f'{each * 1000:,.1f}' for each in seconds)} ms. The median is"
            f" {baseline / median(seconds):.1f} times as fast as the fastest plain load."
            f" torch reserved at most {max(reserved) / GIB:.3f} GiB."
        )
