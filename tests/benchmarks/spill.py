"""Gathers from a table of four times its share of the GPU, against one in pinned memory."""

from statistics import median

from harness import Reader, together
from workload import GIB, alternating, random_file, tmpfs_directory

SIZE = 8 * GIB
ROW = 512
BATCH = 1 << 20

PREPARE = """
    import time, numpy, torch
    how = dict(dtype="int32", shape=(-1, row // 4))
    table = resident.open_table(path, cache_bytes=size // 4, **how)
    spilled = resident.open(path, gpu_bytes=size // 4, **how).torch()["data"]
    on_disk = numpy.memmap(path, "int32", "r").reshape(spilled.shape)

    def draw(kind, count):
        chance = numpy.random.default_rng()
        if kind == "uniform":
            return chance.integers(len(table), size=count)
        # The popular rows are scattered over the table, by an odd factor.
        return (chance.zipf(1.05, count) % len(table)) * 2654435761 % len(table)

    def is_right(ids):
        wanted, ids = torch.from_numpy(on_disk[ids]), torch.from_numpy(ids).cuda()
        return all(torch.equal(got.cpu(), wanted) for got in (table.gather(ids), spilled[ids]))

    is_right(draw("uniform", 1 << 16))"""

# A kernel reads pinned memory through the host's own address.
BASELINE = """
    own = torch.empty(spilled.shape, dtype=torch.int32, pin_memory=True)
    own.numpy()[:] = on_disk
    class Pinned:
        __cuda_array_interface__ = dict(
            shape=own.shape, typestr="<i4", data=(own.data_ptr(), False), version=2)
    pinned = torch.as_tensor(Pinned(), device="cuda")
    assert pinned.data_ptr() == own.data_ptr()
    paged = resident.open_table(path, cache_bytes=size // 4, spill=False, **how)

    def rate(gather, kind, count):
        ids = torch.from_numpy(draw(kind, count)).cuda()
        torch.cuda.synchronize()
        start = time.perf_counter()
        gather(ids)
        torch.cuda.synchronize()
        return count / (time.perf_counter() - start)"""

WAYS = {
    "index_select on pinned memory": ("pinned.index_select(0, ids)", BATCH),
    "index_select with gpu_bytes": ("spilled.index_select(0, ids)", BATCH),
    "open_table": ("table.gather(ids)", BATCH),
    "open_table with spill=False": ("paged.gather(ids)", BATCH // 64),
}


def spill(machine, server, report):
    readers = [Reader(machine) for _ in range(4)]
    with tmpfs_directory() as directory:
        path = str(random_file(directory, SIZE))
        assert all(together(readers, PREPARE, path=path, size=SIZE, row=ROW))
        status = server.status()
        held = {"GPU": status.devices[0].resident_bytes, "host": status.host_cache.resident_bytes}
        report.table("GiB that four readers hold", [{k: v / GIB for k, v in held.items()}])
        report.target("What four readers hold, of the table", sum(held.values()) / SIZE, at_most=1)

        reader = readers[0]
        reader(BASELINE)
        rows = {way: {"way": way} for way in WAYS}
        for kind in ("uniform", "Zipf"):
            assert reader("is_right(draw(kind, 1 << 16))", kind=kind)
            steps = {
                way: lambda how=how: reader("rate(lambda ids: {}, kind, {})".format(*how))
                for way, how in WAYS.items()
            }
            rates = {way: median(found) for way, found in alternating(7, **steps).items()}
            for way, rate in rates.items():
                rows[way][kind] = rate / 1e6
            baseline, *ours, _ = WAYS
            for way in ours:
                ratio = rates[way] / rates[baseline]
                report.target(f"{way} and {kind} ids, of pinned memory", ratio, at_least=0.9)
    report.table("Millions of rows of 512 bytes a second", list(rows.values()))
