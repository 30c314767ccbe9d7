"""A directory gives the tensors that its own framework loads from it, or an error that says why."""

import pytest

from harness import Reader, RemoteError

pytestmark = [pytest.mark.frameworks, pytest.mark.backends("host")]

OPEN = """
    import hashlib
    data = resident.open(path)
    {name: hashlib.sha256(bytes_of(data[name])).hexdigest() for name in data}"""

# The layouts that are refused, with a word of the message. Every other one must match.
REFUSED = {
    "pickle and side file": "pytorch_model.bin",
    "pickle and variant": "pytorch_model.bin",
    "pickle and adapter": "pytorch_model.bin",
    "side file alone": "incomplete",
    "head alone": "incomplete",
    "pickle and upper case": "pytorch_model.bin",
    "two variants": "several",
    "stale copy in a later shard": "sorts later",
    "shards without index": "shards but no",
    "pipeline": "pipeline",
    "pipeline and single file": "pipeline",
}


def test_each_layout_matches_its_framework_or_is_refused(machine, server, reader):
    framework = Reader(machine)
    layouts = framework("import layouts; layouts.write_all(root)", root=str(machine.directory))
    assert REFUSED.keys() < layouts.keys()
    for name, (path, expected) in layouts.items():
        if name in REFUSED:
            with pytest.raises(RemoteError, match=REFUSED[name]):
                reader(OPEN, path=path)
        else:
            assert reader(OPEN, path=path) == expected, name
