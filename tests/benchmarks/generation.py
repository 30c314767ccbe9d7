"""Eight processes generate from one model, beside one that has a private copy."""

from statistics import median

from harness import MIB, Reader, together
from models import save_llama

GIB = 1 << 30
TOKENS = 24

# The imports and the CUDA context come before any clock starts, for either way of loading.
PREPARE = f"""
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

    def load_private():
        return AutoModelForCausalLM.from_pretrained(path, device_map="cuda")

    def load_shared():
        return resident.torch.from_pretrained(AutoModelForCausalLM, path)

    def tokens(model, **options):
        count = dict(min_new_tokens={TOKENS}, max_new_tokens={TOKENS})
        return model.generate(prompt, do_sample=False, **count, **options).tolist()

    def outputs(model):
        return digest(model(prompt).logits.float().cpu().numpy().tobytes()), tokens(model)"""


def generate(machine, server):
    path = save_llama(machine)
    control, *workers = readers = [Reader(machine) for _ in range(9)]
    together(readers, PREPARE, path=path)

    private_seconds = []
    for _ in range(3):
        control("private = None; gc.collect(); torch.cuda.empty_cache()")
        private_seconds.append(control("private, seconds = timed(load_private); seconds"))
    size = control("private.get_memory_footprint()")
    total = server.status().devices[0].total_bytes
    print(f"Six copies of {size / GIB:.2f} GiB need {6 * size / GIB:.1f} of {total / GIB:.1f} GiB")

    before = server.used_memory()
    load = "model, seconds = timed(load_shared); seconds, torch.cuda.max_memory_reserved()"
    (first, first_peak), *later = (worker(load) for worker in workers)
    print(f"Eight processes added {(server.used_memory() - before) / GIB:.2f} GiB to the GPU")
    print(f"from_pretrained onto the GPU: {', '.join(f'{s:.2f}' for s in private_seconds)} s")
    print(f"The first process: {first:.2f} s, with at most {first_peak / MIB:.0f} MiB reserved")
    seconds, peaks = zip(*later, strict=True)
    print(f"Later ones reserved at most {max(peaks) / MIB:.0f} MiB")
    for which, time in (("median", median(seconds)), ("slowest", max(seconds))):
        print(f"  {which}: {time * 1000:.1f} ms, {min(private_seconds) / time:.0f} times sooner")

    expected = control("outputs(private)")
    identical = together(workers, "outputs(model)").count(expected)
    print(
        f"Generating at once, {identical} of 8 have the private copy's logits and {TOKENS} tokens"
    )
    for worker in workers:
        worker.kill()

    control("model = load_shared()")
    control("twin = load_private()")
    compare_rates(control, "Eager", {}, ["model", "twin"])
    control("del twin; gc.collect(); torch.cuda.empty_cache()")
    # A static cache makes transformers compile the forward pass, and replay it as a CUDA graph.
    compare_rates(control, "Compiled", {"cache_implementation": "static"}, ["model"])
    counters = "torch._dynamo.utils.counters"
    graphs, skips, reserved = control(
        f"{counters}['stats']['unique_graphs'], {counters}['inductor']['cudagraph_skips'],"
        " torch.cuda.memory_reserved()"
    )
    print(
        f"{graphs} compiled graphs, {skips} not replayed as CUDA graphs, "
        f"{(reserved - size) / MIB:,.0f} MiB reserved beside the private copy"
    )


def compare_rates(reader, label, options, others, rounds=30):
    """In one process, taking turns. The twin is a second private copy, and shows the noise."""
    names = ["private", *others]
    for _ in range(2):
        results = [reader(f"tokens({name}, **options)", options=options) for name in names]
    times = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times[name].append(reader(f"timed(lambda: tokens({name}, **options))[1]"))
    for name, result in zip(names, results, strict=True):
        change = median(times["private"]) / median(times[name]) - 1
        print(
            f"{label}, {name.replace('model', 'shared')}: {TOKENS / median(times[name]):.1f} tokens"
            f" a second ({change:+.2%}), {'the same' if result == results[0] else 'OTHER'} tokens"
        )
