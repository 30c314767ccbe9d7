"""hf:// sources, from a Hub of the test's own and from the real one."""

import hashlib
import json
import os
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save

from arrays import DESCRIBE, arrays, described
from harness import MIB, Reader, RemoteError
from hub_download import download

pytestmark = pytest.mark.backends("host")

FIRST, SECOND = arrays(["f4"], [(400, 400)]), arrays(["u1"])
INDEX = {
    "weight_map": dict.fromkeys(FIRST, "1.safetensors") | dict.fromkeys(SECOND, "2.safetensors")
}
SHARDED = {
    "config.json": b"{}",
    "pytorch_model.bin": b"pickle",
    "consolidated.safetensors": b"a copy",
    "model.safetensors.index.json": json.dumps(INDEX).encode(),
    "1.safetensors": save(FIRST),
    "2.safetensors": save(SECOND),
    "vae/diffusion_pytorch_model.safetensors": save(SECOND),
}


def blob_of(data):
    return hashlib.sha256(data).hexdigest()


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


class Hub:
    def __init__(self, machine, web):
        self.machine, self.web = machine, web
        self.environment = {
            name: None for name in os.environ if name.startswith(("HF_", "HUGGING"))
        }
        self.environment |= {"HF_ENDPOINT": web.url, "HF_HOME": machine.directory / "hf"}

    def push(self, revision, files, repository="models/owner/model"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        siblings = [
            {"rfilename": name, "lfs": {"sha256": blob_of(data)}} for name, data in files.items()
        ]
        listing = {"sha": commit, "siblings": siblings}
        for name in (revision, commit):
            self.web.add(f"api/{repository}/revision/{name}", json.dumps(listing).encode())
        for name, data in files.items():
            self.web.add(f"{repository.removeprefix('models/')}/resolve/{commit}/{name}", data)
        return commit

    def cache(self, commit, *names):
        self.machine.write("hf/hub/models--owner--model/refs/main", commit.encode())
        for name in names:
            self.machine.write(
                f"hf/hub/models--owner--model/snapshots/{commit}/{name}", SHARDED[name]
            )

    def open(self, url, **environment):
        return Reader(self.machine, environment=self.environment | environment)(DESCRIBE, path=url)


@pytest.fixture
def hub(machine, web):
    return Hub(machine, web)


def test_an_address_picks_the_revision_and_the_files(server, hub):
    hub.push("main", SHARDED)
    hub.push("refs/pr/1", {"model.safetensors": save(FIRST)})
    hub.push("v1", {"a b.safetensors": save(SECOND)}, "datasets/owner/set")
    hub.push("old", {"pytorch_model.bin": b"pickle"})
    for address, tensors in {
        "owner/model": FIRST | SECOND,
        "owner/model/vae": SECOND,
        "owner/model@main/1.safetensors": FIRST,
        "owner/model@refs/pr/1": FIRST,
        "datasets/owner/set@v1/a b.safetensors": SECOND,
    }.items():
        assert hub.open(f"hf://{address}") == described(tensors)
    with pytest.raises(RemoteError, match=r"resident\.torch\.share"):
        hub.open("hf://owner/model@old")
    with pytest.raises(RemoteError, match=r"FileNotFoundError.*owner/model@typo"):
        hub.open("hf://owner/model@typo")


@pytest.mark.nosan
@pytest.mark.parametrize("junk", [b"[", b"{},"])
def test_a_listing_that_is_junk_is_refused_without_building_its_tree(server, hub, junk):
    hub.web.add("api/models/owner/model/revision/main", b'{"siblings":[' + junk * 4_000_000)
    before = peak_memory(server)
    with pytest.raises(RemoteError, match=r"SOURCE_UNREADABLE.*not a commit"):
        hub.open("hf://owner/model")
    assert peak_memory(server) - before < 200 * MIB


def test_a_name_keeps_its_commit_when_the_branch_moves(machine, start_server, hub):
    commit, server = hub.push("main", SHARDED), start_server()
    register = ["resident", "register", "m", "hf://owner/model", "--lazy"]
    machine.run(*register, environment=hub.environment)
    hub.push("main", {"model.safetensors": save(SECOND)})
    server.stop()
    start_server(environment=hub.environment | {"HF_ENDPOINT": None})
    assert hub.open("m") == described(FIRST | SECOND)
    assert commit in machine.run("resident", "show", "m").stdout
    assert "version 2" in machine.run(*register, environment=hub.environment).stdout


def test_what_the_cache_has_is_not_downloaded(server, hub):
    commit = hub.push("main", SHARDED)
    hub.cache(commit, "1.safetensors")
    assert hub.open("hf://owner/model") == described(FIRST | SECOND)
    assert not [path for path, _ in hub.web.seen if path.endswith("1.safetensors")]

    hub.cache(commit, "2.safetensors", "model.safetensors.index.json")
    hub.web.seen.clear()
    assert hub.open("hf://owner/model", HF_HUB_OFFLINE=1) == described(FIRST | SECOND)
    with pytest.raises(RemoteError, match="HF_HUB_OFFLINE"):
        hub.open("hf://owner/other", HF_HUB_OFFLINE=1)
    assert not hub.web.seen

    hub.web.intercept = lambda request: request.reply(503, {"Retry-After": 3600})
    assert hub.open("hf://owner/model") == described(FIRST | SECOND)
    assert server.status().load_count == 1


def test_a_cached_file_serves_later_commits_that_left_it_alone(machine, server, hub):
    machine.write(f"hf/hub/models--owner--model/blobs/{blob_of(save(FIRST))}", save(FIRST))
    hub.push("main", {"README.md": b"edited", "model.safetensors": save(FIRST)})
    assert hub.open("hf://owner/model") == described(FIRST)
    assert len(hub.web.seen) == 1


def test_the_token_goes_to_the_hub_and_not_to_its_storage(machine, server, hub, start_web):
    storage = start_web()
    storage.files = hub.web.files
    hub.push("main", SHARDED)

    def guard(request):
        if request.headers["Authorization"] != "Bearer hush":
            return request.reply(401, {"X-Error-Code": "GatedRepo"})
        return "/resolve/" in request.path and request.reply(
            302, {"Location": storage.url + request.path}
        )

    hub.web.intercept = guard
    with pytest.raises(RemoteError, match=r"PermissionError.*GatedRepo.*HF_TOKEN"):
        hub.open("hf://owner/model")
    assert hub.open("hf://owner/model", HF_TOKEN="hush") == described(FIRST | SECOND)
    machine.write("hf/token", b"hush\r\n")
    assert hub.open("hf://owner/model") == described(FIRST | SECOND)
    assert storage.seen
    assert "hush" not in str(storage.seen)


@pytest.mark.frameworks
@pytest.mark.hub
@pytest.mark.parametrize(
    "model", ["timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"]
)
def test_real_models_load_from_the_hub_and_from_its_cache(machine, server, model):
    expected = described(load_file(download(model) / "model.safetensors"))
    for environment in ({"HF_HUB_CACHE": machine.directory / "empty"}, {"HF_HUB_OFFLINE": 1}):
        assert Reader(machine, environment=environment)(DESCRIBE, path=f"hf://{model}") == expected
    assert server.status().load_count == 1
