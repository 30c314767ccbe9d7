"""Eight processes generate from one model, beside one that has a private copy."""

from statistics import median

from harness import MIB, Reader, together
from models import save_llama
from pretrained import PREPARE, RUN
from workload import GIB

TOKENS = 12

GENERATE = f"""
    def tokens(model, **options):
        count = dict(min_new_tokens={TOKENS}, max_new_tokens={TOKENS})
        return model.generate(prompt, do_sample=False, **count, **options).tolist()

    def outputs(model):
        return digest(model(prompt).logits.float().cpu().numpy().tobytes()), tokens(model)"""


def generate(machine, server):
    path = save_llama(machine)
    control, calling = Reader(machine), [Reader(machine) for _ in range(4)]
    unedited = [Reader(machine, prefix=RUN) for _ in range(4)]
    together([control, *calling, *unedited], PREPARE + GENERATE, path=path)

    size = control("private = load_plainly(); private.get_memory_footprint()")
    total = server.status().devices[0].total_bytes
    print(f"Six copies of {size / GIB:.2f} GiB need {6 * size / GIB:.1f} of {total / GIB:.1f} GiB")

    before = server.used_memory()
    together(calling, "model = load_shared()")
    together(unedited[:2], "model = load_plainly()")
    together(unedited[2:], "model = load_and_move()")
    print(f"Eight processes added {(server.used_memory() - before) / GIB:.2f} GiB to the GPU")

    expected = control("outputs(private)")
    identical = together(calling + unedited, "outputs(model)").count(expected)
    print(
        f"Generating at once, {identical} of 8 have the private copy's logits and {TOKENS} tokens"
    )

    unedited[0]("import copy; private = copy.deepcopy(model)")
    compare_rates(unedited[0], "Eager under resident run", {}, ["model"])
    unedited[0]("del private; gc.collect(); torch.cuda.empty_cache()")
    control("model = load_shared()")
    control("twin = load_plainly()")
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
