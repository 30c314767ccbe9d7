"""hf:// sources, from a Hub of the test's own and from the real one."""

import json
import random
import subprocess
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save

from arrays import DESCRIBE, arrays, described
from harness import MIB, Reader, RemoteError
from hub_download import download
from mock_hub import Hub, blob_of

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
BIG = random.Random(0).randbytes(12 * MIB)
BIG_NPY = b"\x93NUMPY\1\0v\0%-117b\n%b" % (
    b"{'descr': '|u1', 'fortran_order': False, 'shape': (%d,)}" % len(BIG),
    BIG,
)


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


@pytest.fixture
def hub(machine, web, start_web):
    return Hub(machine, web, start_web())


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
    hub.cache(commit, SHARDED, "1.safetensors")
    assert hub.open("hf://owner/model") == described(FIRST | SECOND)
    assert not [path for path, _ in hub.web.seen if path.endswith("1.safetensors")]

    hub.cache(commit, SHARDED, "2.safetensors", "model.safetensors.index.json")
    hub.web.seen.clear()
    assert hub.open("hf://owner/model", HF_HUB_OFFLINE=1) == described(FIRST | SECOND)
    assert hub.open("hf://owner/model", TRANSFORMERS_OFFLINE=1) == described(FIRST | SECOND)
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
    assert hub.open("hf://owner/model/model.safetensors") == described(FIRST)
    assert (len(hub.web.seen), hub.storage.seen) == (2, [])


def test_the_token_goes_to_the_hub_and_not_to_its_storage(machine, server, hub):
    hub.push("main", SHARDED)

    def guard(request):
        if request.headers["Authorization"] != "Bearer hush":
            return request.reply(401, {"X-Error-Code": "GatedRepo"})
        return hub.answer(request)

    hub.web.intercept = guard
    with pytest.raises(RemoteError, match=r"PermissionError.*GatedRepo.*HF_TOKEN"):
        hub.open("hf://owner/model")
    assert hub.open("hf://owner/model", HF_TOKEN="hush") == described(FIRST | SECOND)
    machine.write("hf/token", b"hush\r\n")
    assert hub.open("hf://owner/model") == described(FIRST | SECOND)
    assert hub.storage.seen
    assert "hush" not in str(hub.storage.seen)


def test_a_file_takes_one_resolve_and_no_listing(server, hub):
    hub.push("main", {"data/big.bin": BIG})
    hub.register(server, "hf://owner/model/data/big.bin")
    assert server.read("m") == BIG
    assert [path for path, _ in hub.web.seen] == ["/owner/model/resolve/main/data/big.bin"]
    assert len(hub.storage.seen) > 2


def test_an_expired_signature_is_renewed_for_every_range(server, hub):
    hub.push("main", {"big.bin": BIG})

    def expire_once(request):
        hub.oldest_signature = 2 * (len(hub.storage.seen) > 1)
        return hub.deliver(request)

    hub.storage.intercept = expire_once
    hub.register(server, "hf://owner/model/big.bin")
    assert server.read("m") == BIG
    assert len(hub.web.seen) > 1
    assert not any("Range" in headers for _, headers in hub.web.seen)


def test_a_mirror_that_names_no_commit_and_serves_files_itself_works(server, hub):
    commit = hub.push("main", SHARDED)
    for revision in ("main", commit):
        hub.web.add(f"owner/model/resolve/{revision}/1.safetensors", save(FIRST))
    hub.web.intercept = lambda request: False
    assert hub.open("hf://owner/model/1.safetensors") == described(FIRST)


@pytest.mark.parametrize("limited", ["the listing", "a renewal"])
def test_a_rate_limit_is_waited_out_and_costs_no_bytes(start_server, hub, limited):
    server = start_server(stderr=subprocess.PIPE)
    hub.push("main", {"big.npy": BIG_NPY})
    ranges = []

    def limit_half_way(request):
        if limited == "a renewal" and len(ranges) >= 3 and not hub.oldest_signature:
            hub.oldest_signature = 2
            hub.limit_for(1)
        if hub.deliver(request):
            return True
        ranges.append(request.headers["Range"])
        return False

    hub.storage.intercept, hub.storage.longest = limit_half_way, MIB
    if limited == "the listing":
        hub.limit_for(1)
    hub.register(server, "hf://owner/model")
    assert server.read("m") == BIG
    assert len(ranges) == len(set(ranges))
    assert 1 <= hub.refused <= 16  # Each connection asks at most once before the limit ends.
    server.stop()
    assert "rate limit is used up" in server.process.stderr.read()


def test_a_rate_limit_ends_at_the_callers_deadline_or_is_named(machine, server, hub):
    commit = hub.push("main", SHARDED)
    hub.cache(commit, SHARDED, "config.json")
    hub.limit_for(280)
    with pytest.raises(RemoteError, match="TimeoutError"):
        Reader(machine, environment=hub.environment)(
            "resident.open('hf://owner/model', timeout=0.3)"
        )
    hub.limit_for(3000)
    with pytest.raises(RemoteError, match=r"SOURCE_UNAVAILABLE.*429.*rate limit.*HF_TOKEN"):
        hub.open("hf://owner/model")


@pytest.mark.parametrize("other", ["model.fp16", "adapter_model", "value_head"])
def test_a_cache_that_lacks_the_model_gives_no_other_file_for_it(server, hub, other):
    files = {"model.safetensors": save(FIRST), f"{other}.safetensors": save(SECOND)}
    hub.cache(hub.push("main", files), files, f"{other}.safetensors")
    failures = [503]
    hub.web.intercept = lambda request: (
        request.reply(failures.pop()) if failures else hub.answer(request)
    )
    assert hub.open("hf://owner/model") == described(FIRST)


FAULTS = {
    "deleted revision": (404, "RevisionNotFound", False),
    "deleted file": (404, "EntryNotFound", False),
    "deleted repository": (401, "RepoNotFound", True),
    "gated": (403, "GatedRepo", True),
    "rate limit": (429, "", True),
    "outage": (503, "", True),
}


def break_hub(hub, fault):
    """Returns whether the cache should stand in for the Hub."""
    status, code, uses_cache = FAULTS[fault]
    hub.cache(hub.push("main", SHARDED), SHARDED, "1.safetensors")
    hub.push("main", {"1.safetensors": save(SECOND)} if uses_cache else {"other": b"x"})
    only_files = fault == "deleted file"
    hub.web.intercept = lambda request: (
        hub.answer(request) if only_files else request.reply(status, {"X-Error-Code": code})
    )
    return uses_cache


@pytest.mark.parametrize("fault", FAULTS)
def test_the_cache_stands_in_unless_the_data_is_gone(server, hub, fault):
    if break_hub(hub, fault):
        assert hub.open("hf://owner/model/1.safetensors") == described(FIRST)
    else:
        with pytest.raises(RemoteError, match=f"FileNotFoundError.*{FAULTS[fault][1]}"):
            hub.open("hf://owner/model/1.safetensors")


@pytest.mark.frameworks
def test_huggingface_hub_falls_back_in_the_same_cases(machine, hub):
    library = Reader(machine, environment=hub.environment)
    library("from huggingface_hub import hf_hub_download")
    for fault in FAULTS:
        if break_hub(hub, fault):
            path = library("hf_hub_download('owner/model', '1.safetensors')")
            assert Path(path).read_bytes() == save(FIRST)
        else:
            with pytest.raises(RemoteError, match=FAULTS[fault][1]):
                library("hf_hub_download('owner/model', '1.safetensors')")


def test_buckets_are_refused_by_name(server, hub):
    with pytest.raises(RemoteError, match=r"SOURCE_UNSUPPORTED.*hf://buckets/ is not supported"):
        hub.open("hf://buckets/owner/data/file.npy")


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
