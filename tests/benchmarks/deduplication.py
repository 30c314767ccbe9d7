"""Fine-tunes and versions that have most bytes in common, and data that has none."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from harness import HOME, Reader, together
from models import save_llama
from pretrained import PREPARE, RUN
from workload import GIB, alternating, checkpoint, seconds_of, tmpfs_directory

TUNES = 8
LOGITS = "digest(model(prompt).logits.float().cpu().numpy().tobytes())"

# It changes the last two layers in the files, and returns their size.
TUNE = """
    def tune(path, seed):
        torch.manual_seed(seed)
        size = 0
        for shard in sorted(Path(path).glob("*.safetensors")):
            with shard.open("r+b") as file:
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
                start = file.tell()
                for name in filter(re.compile(r"model.layers.3[01]").match, header):
                    weight = torch.randn(header[name]["shape"], device="cuda") * 0.02
                    weight += len(weight.shape) == 1
                    file.seek(start + header[name]["data_offsets"][0])
                    size += file.write(weight.bfloat16().view(torch.uint8).cpu().numpy())
        return size"""

# It times the C API, since Python's objects for the tensors would hide a difference.
ATTACH = """
    library, client = ctypes.CDLL(library), ctypes.c_void_p()
    library.resident_connect(None, ctypes.byref(client))
    options = (ctypes.c_uint64 * 7)(56, 0, 0, 0, 0, 0, resident._lease._MAY_BORROW)
    def attach(name):
        time.sleep(0.05)
        dataset, start = ctypes.c_void_p(), time.perf_counter()
        assert not library.resident_acquire(client, name.encode(), options, ctypes.byref(dataset))
        seconds = time.perf_counter() - start
        library.resident_release(ctypes.byref(dataset))
        return seconds"""


def _used(server):
    return server.status().devices[0].resident_bytes


def _copy(source, target):
    target.mkdir()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda file: shutil.copy(file, target), Path(source).iterdir()))
    return str(target)


def _attach_times(machine, names):
    reader = Reader(machine)
    reader(ATTACH, library=str(HOME / "lib/libresident.so"))
    steps = {name: lambda name=name: reader("attach(name)", name=name) for name in names}
    return [median(times) for times in alternating(31, **steps).values()]


def fine_tunes(machine, server, report):
    """Every other process is an unchanged program under `resident run`."""
    oracle = Reader(machine)
    readers = [Reader(machine, prefix=RUN if n % 2 else ()) for n in range(TUNES + 1)]
    for reader in (oracle, *readers):
        reader.send(PREPARE + TUNE)
    base = save_llama(machine)
    for reader in (oracle, *readers):
        reader.receive()

    before, rows, distinct, expected = server.used_memory(), [], 0, []
    for number, reader in enumerate(readers):
        with tmpfs_directory() as tmpfs:
            path = _copy(base, Path(tmpfs, f"tune{number}"))
            changed = oracle("tune(path, seed)", path=path, seed=number if number < TUNES else 1)
            used, way = _used(server), "load_plainly" if number % 2 else "load_shared"
            seconds = reader(f"model, seconds = timed({way}); seconds", path=path)
            plain, size, logits = oracle(f"""
                model, seconds = timed(load_plainly)
                found = seconds, model.get_memory_footprint(), {LOGITS}
                del model; gc.collect(); torch.cuda.empty_cache()
                found""")
        expected.append(logits)
        distinct += size if number == 0 else changed * (number < TUNES)
        name = f"fine-tune {number + 1}" if number < TUNES else "a copy of the second"
        added = (_used(server) - used) / GIB
        rows.append({"model": name, "GiB added": added, "load, s": seconds, "plain, s": plain})
    report.table("Fine-tunes that differ in their last two layers", rows)
    print(f"Resident: {_used(server) / GIB:.2f} GiB. Distinct: {distinct / GIB:.2f} GiB.")
    print(f"Private copies would take {len(readers) * size / GIB:.1f} GiB.")
    print(f"The driver's count grew by {(server.used_memory() - before) / GIB:.2f} GiB.")
    report.target("Memory, of the distinct bytes", _used(server) / distinct, at_most=1.05)
    assert together(readers, LOGITS) == expected, "a process has other logits than its private copy"
    assert len(set(expected)) == TUNES, "the fine-tunes must differ, and the copy must not"
    print(f"All {len(readers)} processes have their private copy's logits.")

    large = [each.name for each in server.call("ListDatasets").datasets if each.size > GIB]
    first, later = _attach_times(machine, [large[0], large[TUNES - 1]])
    print(f"Attaching takes {first * 1000:.2f} ms, and {later * 1000:.2f} ms for a fine-tune.")
    report.target("Attaching a fine-tune, of its base's time", later / first, at_most=2)
    shutil.rmtree(base)


def versions(machine, server, report):
    """The dataset has 300 tensors of 48 MiB, and each version changes six others."""
    publisher, reader = Reader(machine), Reader(machine)
    sums = "[int(each.view(torch.int32).sum()) for each in tensors.values()]"
    together([publisher, reader], "import torch; torch.cuda.synchronize()")
    publisher("""
        tensors = {f"w{n}": torch.randn(12 << 20, device="cuda") for n in range(300)}
        def publish(changed):
            for number in changed:
                tensors[f"w{number}"].normal_()
            torch.cuda.synchronize()
            start = time.perf_counter()
            resident.publish("model", tensors).close()
            return time.perf_counter() - start""")
    whole = median(publisher("publish(range(300))") for _ in range(3))
    one, growth, times = _used(server), [], []
    for version in range(10):
        old = reader(f"tensors = resident.open('model').torch(); {sums}")
        used = _used(server)
        times.append(publisher("publish(range(first, 300, 50))", first=version))
        growth.append((_used(server) - used) / one)
        assert reader(sums) == old
    assert reader(f"tensors = resident.open('model').torch(); {sums}") == publisher(sums)
    print(f"Publishing takes {median(times):.3f} s, and {whole:.3f} s if all tensors have changed.")
    report.target("The most that a version adds, of a copy", max(growth), at_most=0.05)
    report.target("Copies that the tenth version holds", _used(server) / one, at_most=1.25)


def unrelated(machine, server, report):
    """The other dataset has tensors of the same sizes, and is new each time, so it is sampled."""
    data, other = (checkpoint(machine.directory, 8 * GIB, 256, prefix) for prefix in "ab")

    def load(beside):
        if beside:
            server.register("other", other)
        time.sleep(0.2)  # The driver clears freed memory in the background.
        seconds = seconds_of(server.register, "data", data, may_borrow=True)
        assert _used(server) == 8 * GIB * (1 + beside)
        for name in server.names():
            server.call("Unregister", name=name)
        return seconds

    found = alternating(15, alone=lambda: load(False), beside=lambda: load(True))
    alone, beside = (median(times) for times in found.values())
    print(
        f"Loading takes {alone * 1000:.0f} ms alone, and {beside * 1000:.0f} ms beside the other."
    )
    report.target("Loading beside unrelated data, of the time alone", beside / alone, at_most=1.05)
