"""A tenant's paths stay within its roots, and its URLs within its prefixes."""

import contextlib
import json
import os
import threading

import pytest

from harness import RemoteError
from tenancy import configure

pytestmark = pytest.mark.backends("host")

SECRET = b"the secret"


@pytest.fixture
def start(machine, start_server):
    def start(environment=None, **keys):
        flag, tenant = configure(machine, a=keys)
        start_server(flag, environment=environment)
        return tenant

    return start


@pytest.fixture
def outside(machine):
    machine.write("a-outside/file", SECRET)
    return machine.directory / "a-outside"


def fetch(tenant, url, **access):
    tenant.call("Register", name="x", source={"url": url, "access": access})
    return tenant.read("x")


def test_no_path_leaves_the_roots_or_tells_what_is_there(machine, start, outside):
    tenant = start()
    root = tenant.root
    (root / "link").symlink_to(outside / "file")
    (root / "directory").symlink_to(outside)
    (root / "dangling").symlink_to(outside / "none")
    index = {"weight_map": {"w": "link"}}
    machine.write("a/model.safetensors.index.json", json.dumps(index).encode())
    for path in [
        *(outside / name for name in ("file", "none", "file/none")),
        *(root / name for name in ("link", "directory/file", "directory/none", "dangling")),
        f"{root}/../a-outside/file",
        f"/proc/{os.getpid()}/root{outside}/file",
        root / "model.safetensors.index.json",
    ]:
        with pytest.raises(RemoteError, match=r"SOURCE_DENIED.*roots"):
            tenant.register("x", path)

    machine.write("a/blobs/file", b"inside")
    (root / "fine").symlink_to("../a/blobs/file")
    tenant.register("x", root / "fine")
    assert tenant.read("x") == b"inside"


def test_a_link_that_comes_later_or_in_a_race_leads_nowhere(machine, start, outside):
    tenant = start()
    path = machine.write("a/real/file", b"the public")
    tenant.register("lazy", path, lazy=True)
    real, away, link = (tenant.root / name for name in ("real", "away", "link"))
    link.symlink_to(outside)
    real.rename(away)
    link.rename(real)
    with pytest.raises(RemoteError, match="SOURCE_DENIED"):
        tenant.read("lazy")

    done = threading.Event()

    def swap():
        while not done.is_set():
            for old, new in ((real, link), (away, real), (real, away), (link, real)):
                old.rename(new)

    swapper = threading.Thread(target=swap)
    swapper.start()
    seen = set()
    for _ in range(500):
        with contextlib.suppress(RemoteError):
            tenant.register("x", path)
            seen.add(tenant.read("x"))
    done.set()
    swapper.join()
    assert seen <= {b"the public"}


def test_a_fifo_or_a_device_is_refused(start):
    tenant = start(roots=["a", "/dev"])
    os.mkfifo(tenant.root / "fifo")
    for path in (tenant.root / "fifo", "/dev/zero"):
        with pytest.raises(RemoteError, match="SOURCE_UNSUPPORTED"):
            tenant.register("x", path)


def test_no_url_or_redirect_leaves_the_prefixes(start, web, start_web):
    other = start_web()
    tenant = start(urls=[f"{web.url}/open"])
    for name in ("secret", "opener"):
        web.add(name, SECRET)
    assert fetch(tenant, web.add("open/file", b"public")) == b"public"

    moves = {"open/in": "file", "open/up": "../secret", "open/away": other.add("open/x", SECRET)}
    web.intercept = lambda got: got.name in moves and got.reply(302, {"Location": moves[got.name]})
    assert fetch(tenant, f"{web.url}/open/in") == b"public"
    web.seen.clear()
    climbs = ("../", "%2e%2e/", "%252e%252e/", "..%2f", "..;/", "..%5c")
    for url in [
        *(f"{web.url}/{path}" for path in ("secret", "opener", "open/up", "open/away")),
        *(f"{web.url}/open/{climb}secret" for climb in climbs),
        f"{other.url}/open/x",
    ]:
        with pytest.raises(RemoteError, match="SOURCE_DENIED"):
            fetch(tenant, url)
    assert {path for path, _ in web.seen} == {"/open/up", "/open/away"}
    assert other.seen == []


def test_an_endpoint_a_proxy_or_a_cache_is_no_way_out(machine, start, web, start_web):
    other = start_web()
    own = {"AWS_ENDPOINT_URL": web.url, "HF_ENDPOINT": web.url}
    tenant = start(own, urls=["s3://bucket/open/", "hf://owner/", f"{web.url}/open/"])
    web.add("bucket/open/file", b"public")
    assert fetch(tenant, "s3://bucket/open/file") == b"public"
    assert fetch(tenant, web.add("open/file", b"direct"), http_proxy=other.url) == b"direct"

    commit = "0" * 40
    machine.write("cache/models--owner--m/refs/main", commit.encode())
    machine.write(f"cache/models--owner--m/snapshots/{commit}/file", SECRET)
    cached = {"hub_cache": str(machine.directory / "cache"), "hub_offline": True}
    for url, access in [
        ("s3://bucket/file", {}),
        ("s3://bucket/open/../file", {}),
        ("s3://bucket/open/file", {"endpoint": other.url}),
        ("hf://another/m/file", {}),
        ("hf://owner/m/file", {"endpoint": other.url}),
        ("hf://owner/m/file", cached),
    ]:
        with pytest.raises(RemoteError, match=r"SOURCE_|INVALID_ARGUMENT"):
            fetch(tenant, url, **access)
    assert other.seen == []
    assert {path for path, _ in web.seen} == {"/bucket/open/file", "/open/file"}


def test_a_tenant_has_no_roots_and_no_urls_unless_it_is_given_them(machine, start, web):
    tenant = start(roots=[])
    with pytest.raises(RemoteError, match="it has none"):
        tenant.put("x", b"bytes")
    with pytest.raises(RemoteError, match="SOURCE_DENIED"):
        fetch(tenant, web.add("file", b"bytes"))
    assert web.seen == []


def test_a_prefix_on_the_hub_may_say_that_it_is_of_models(start, web):
    tenant = start({"HF_ENDPOINT": web.url}, urls=["hf://models/owner/"])
    for url in ("hf://owner/m/file", "hf://models/owner/m/file"):
        with pytest.raises(RemoteError, match="SOURCE_NOT_FOUND"):
            fetch(tenant, url)
    with pytest.raises(RemoteError, match="SOURCE_DENIED"):
        fetch(tenant, "hf://datasets/owner/m/file")
