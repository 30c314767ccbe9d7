"""Computing while the data comes: early acquires, and paged datasets."""

import json
import subprocess
import time
from statistics import median

from harness import HOME, MIB, Reader, together, wait_until
from workload import GIB, alternating, cpu_seconds, random_file, tmpfs_directory

MODEL = """
    import safetensors.torch, time, torch
    torch.set_grad_enabled(False)
    def skeleton(device="meta"):
        options = {"bias": False, "device": device, "dtype": torch.bfloat16}
        return torch.nn.Sequential(*(torch.nn.Linear(8192, 8192, **options) for _ in range(64)))
    own = skeleton("cuda")
    for weight in own.parameters():
        weight.normal_(std=8192**-0.5)
    safetensors.torch.save_model(own, path)

    def timed(step):
        net = skeleton()
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = step(net)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        assert not torch.is_tensor(result) or torch.equal(result, own(x))
        return seconds
    def load(net):
        return resident.open("model")
    def compute(net):
        return own(x)
    def in_turn(net):
        net.load_state_dict(resident.open("model").torch(), assign=True)
        return net(x)
    def early(net):
        with resident.torch.load_early(net, "model"):
            return net(x)
    x = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)"""


def early(machine, server, report):
    def timed(step):
        seconds = reader(f"import gc; seconds = timed({step}); gc.collect(); seconds")
        server.call("Evict", name="model")
        return seconds

    reader = Reader(machine)
    with tmpfs_directory() as directory:
        reader(MODEL, path=f"{directory}/model.safetensors")
        server.register("model", f"{directory}/model.safetensors", lazy=True)
        steps = {"Loading": "load", "Computing": "compute", "One after the other": "in_turn"}
        steps |= {"Computing while it loads": "early"}
        first = alternating(3, **{step: lambda s=step: timed(s) for step in steps.values()})
        tokens = round(32 * median(first["load"]) / median(first["compute"])) * 256
        reader("x = x.new_empty(tokens, 8192).normal_()", tokens=tokens)
        found = alternating(7, **{name: lambda s=step: timed(s) for name, step in steps.items()})
    longer = max(median(found["Loading"]), median(found["Computing"]))
    rows = [
        {"case": name, "ms": median(times) * 1e3, "of the longer": median(times) / longer}
        for name, times in found.items()
    ]
    report.table(f"The first result of 64 layers, 8 GiB, on {tokens:,} tokens", rows)
    report.target(
        "An early first result, of the longer of its parts", rows[3]["of the longer"], at_most=1.2
    )


def register_table(server, directory):
    path = random_file(directory, 4 * GIB)
    source = {"path": str(path), "raw": {"dtype": "I32", "shape": [-1, 128]}}
    server.call("Register", name="table", source=source, cache_bytes=GIB)
    return path


def paging(machine, server, report):
    with tmpfs_directory() as directory:
        command = [HOME / "tests/bin/time_paging", "table", register_table(server, directory)]
        program, workloads = machine.start(command, stdout=subprocess.PIPE), {}
        for run in map(json.loads, program.stdout):
            print(*run.values(), sep=", ")
            workloads.setdefault((run["workload"], run["SMs"]), []).append(run)
    rows = []
    for (name, multiprocessors), runs in workloads.items():
        assert len({run["result"] for run in runs}) == 1, f"the ways differ on {name}: {runs}"
        rates = {
            way: median(run["rate"] / 1e3 for run in runs if run["way"] == way)
            for way in {run["way"] for run in runs}
        }
        if name == "Hits":
            report.table("Thousands of cached rows a second", [rates])
            ratio = rates["paged"] / rates["plain"]
            report.target(
                "A cached gather, of the same kernel's on a plain tensor", ratio, at_least=0.8
            )
            continue
        row = {"workload": name, "SMs": multiprocessors}
        row |= {
            way: rates.get(way)
            for way in ("blocking", "asynchronous", "second stream", "host-driven")
        }
        rows.append(row | {"gain": row["asynchronous"] / row["blocking"] - 1})
    report.table("Thousands of rows a second, from 4 GiB through a cache of 1 GiB", rows)
    assert program.wait() == 0
    report.target("The gain of asynchronous reads on batches", rows[0]["gain"], at_least=0.65)
    report.target("The same on a walk", rows[3]["gain"], at_least=0.32)
    crowded = rows[5]["blocking"] / rows[4]["blocking"]
    report.target("A blocking walk of 2,048 warps, of one of 32", crowded, at_least=0.8)


TABLE = """
    import time, torch
    table = resident.open_table("table", spill=False)
    def ids_below(size, count):
        return torch.randint(size // 512, (count,), device="cuda")
    def timed(gather):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(50):
            gather()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / 50"""


def cache(machine, server, report):
    hot, readers = 512 * MIB, [Reader(machine) for _ in range(4)]
    with tmpfs_directory() as directory:
        register_table(server, directory)
        together(readers, TABLE)
        together(readers, "table.gather(ids_below(hot, 1 << 20)).shape", hot=hot)
        (replica,) = server.call("GetDataset", name="table").dataset.replicas
        report.target(
            "Reads of a hot set by four processes", replica.paged_in_bytes / hot, at_most=1
        )
        for other in readers[1:]:
            other.kill()
        hits(readers[0], report)
        time.sleep(4)
        before = cpu_seconds(server.process)
        time.sleep(3)
        idle = (cpu_seconds(server.process) - before) / 3
        report.table("The server under an idle paged lease", [{"of a core": idle}])
        killed(server, readers[0], report)


def hits(reader, report):
    reader("whole = resident.open('table').torch()['data']")
    ways = {
        "index_select": "whole.index_select(0, ids)",
        "gather": "table.gather(ids, non_blocking=True)",
        "checked gather": "table.gather(ids)",
    }
    rows = []
    for count in (1 << 20, 1 << 16, 1 << 11):
        assert reader(
            "ids = ids_below(hot, n); torch.equal(table.gather(ids), whole[ids])", n=count
        )
        found = alternating(7, **{w: lambda w=w: reader(f"timed(lambda: {ways[w]})") for w in ways})
        row = {"rows": count} | {f"{way} µs": median(times) * 1e6 for way, times in found.items()}
        rows.append(row | {"ratio": row["index_select µs"] / row["gather µs"]})
    report.table("Gathering rows of 512 bytes that are all cached", rows)


def killed(server, reader, report):
    def paged_in():
        return sum(
            each.paged_in_bytes for each in server.call("GetDataset", name="table").dataset.replicas
        )

    before = paged_in()
    reader.send("""
        reason = None
        try:
            table.gather(ids_below(4 << 30, 1 << 22))
        except ConnectionError as error:
            reason = error.reason
        reason""")
    wait_until(lambda: paged_in() > before + 64 * MIB)
    start = time.perf_counter()
    server.kill()
    outcome = reader.receive()
    seconds = time.perf_counter() - start
    assert outcome == "SERVER_UNAVAILABLE", outcome
    report.target("Seconds from a server's death to its kernel's error", seconds, at_most=2)
