"""The code of docs/recipes.md, against what each format's own library reads in another process."""

import re

import pytest

from harness import HOME, Reader

pytestmark = [pytest.mark.frameworks, pytest.mark.backends("host")]

IMPORTS = """
    import numpy as np, torch
    def noise(seed, rows=50):
        return np.random.default_rng(seed).standard_normal((rows, 8), "f4")"""

# For each heading: how its file is written, what the library gives, and what the recipe gives.
CHECKS = {
    "Parquet": (
        """
        import pyarrow as pa, pyarrow.parquet as pq
        table = pa.table({"embedding": list(noise(seed))})
        pq.write_table(table, "items.parquet", row_group_size=16)""",
        "pq.read_table('items.parquet')['embedding'].to_pylist()",
        "embeddings.tolist()",
    ),
    "Arrow": (
        """
        import pyarrow as pa, pyarrow.feather as feather
        table = pa.table({"user": np.arange(50), "score": noise(seed)[:, 0]})
        feather.write_feather(table, "events.arrow", chunksize=16)""",
        "feather.read_table('events.arrow').to_pydict()",
        "{name: column.tolist() for name, column in columns.items()}",
    ),
    "HDF5": (
        """
        import h5py
        with h5py.File("vectors.h5", "w") as file:
            file["train"], file["test"] = noise(seed), noise(seed + 9)""",
        "{name: part[:].tolist() for name, part in h5py.File('vectors.h5').items()}",
        "{name: part.tolist() for name, part in vectors.items()}",
    ),
    "FAISS": (
        """
        import faiss
        index = faiss.IndexFlatL2(8)
        index.add(noise(seed))
        faiss.write_index(index, "flat.faiss")""",
        "faiss.read_index('flat.faiss').search(noise(7), 3)[1].tolist()",
        "search(noise(7), 3)[1].tolist()",
    ),
    "ONNX Runtime": (
        """
        import onnx, onnx.parser, onnxruntime
        model = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["": 18]>
            lookup (int64[N] ids) => (float[N, 8] rows) { rows = Gather(table, ids) }''')
        model.graph.initializer.append(onnx.numpy_helper.from_array(noise(seed), "table"))
        onnx.save(model, "model.onnx")""",
        "onnxruntime.InferenceSession('model.onnx').run(None, {'ids': [3, 1]})[0].tolist()",
        "session.run(None, {'ids': [3, 1]})[0].tolist()",
    ),
}


def recipes():
    text = (HOME / "docs/recipes.md").read_text()
    return dict(re.findall(r"^## ([^\n]+)$.*?^```python\n(.*?)^```$", text, re.M | re.S))


def test_every_recipe_has_a_check():
    assert list(recipes()) == list(CHECKS)


@pytest.mark.parametrize("heading", CHECKS)
def test_processes_share_what_the_library_reads_and_see_a_changed_file(pair, heading):
    write, by_library, by_recipe = CHECKS[heading]
    program = f"import warnings; warnings.simplefilter('error', UserWarning)\n{recipes()[heading]}"
    readers = [pair.second, Reader(pair.machine)]
    readers[1](IMPORTS)
    results = []
    for seed in (1, 2):
        pair.first(write, seed=seed)
        results.append(pair.first(by_library))
        for reader in readers:
            reader(program)
            assert reader(by_recipe) == results[-1]
        datasets = pair.server.call("ListDatasets").datasets
        assert [
            one.lease_count for each in datasets for one in each.replicas if one.lease_count
        ] == [2]
    assert results[0] != results[1]
    readers[1].kill()
    pair.second("embeddings = columns = vectors = base = None")
    pair.second("session = options = value = values = arrays = None")
