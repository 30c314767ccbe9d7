"""URLs against a real nginx and a real S3 store."""

import contextlib
import json
import os

import pytest
from safetensors.numpy import save

from arrays import DESCRIBE, arrays, described
from harness import MIB, Machine, Reader, RemoteError
from services import Relay, Seaweed, nginx

pytestmark = pytest.mark.services

TENSORS = arrays(["f4", "f2"], [(3, 5), (3000, 1999)])
MODEL = save(TENSORS)
EXPECTED = described(TENSORS)
CHANGED = MODEL[:-30_000_000] + bytes(30_000_000)


@pytest.fixture
def www(machine):
    os.utime(machine.write("www/größe 1.safetensors", MODEL), (1e9, 1e9))
    return machine.directory / "www"


def on(port, scheme="http"):
    return f"{scheme}://127.0.0.1:{port}/größe 1.safetensors"


@pytest.mark.parametrize("directives", ["", "etag off;", "max_ranges 0;", "gzip on; gzip_types *;"])
def test_nginx_as_it_may_be_set_up(machine, server, reader, www, directives):
    with nginx(machine, www, directives) as port:
        assert reader(DESCRIBE, path=on(port)) == EXPECTED


def test_nginx_that_turns_most_connections_away(machine, server, reader, www):
    with nginx(machine, www, "limit_conn all 2; limit_rate 20m;") as port:
        assert reader(DESCRIBE, path=on(port)) == EXPECTED
    assert '" 503 ' in (machine.directory / f"nginx{port}/access.log").read_text()


def test_nginx_behind_a_faulty_network(machine, server, reader, www):
    with nginx(machine, www) as port, Relay(port, MIB) as relay:
        assert reader(DESCRIBE, path=on(relay.port)) == EXPECTED
        assert min(relay.dropped, relay.refused) > 5

        once = [machine.write("changed", CHANGED)]
        relay.on_drop = lambda: once and os.replace(once.pop(), www / "größe 1.safetensors")
        with pytest.raises(RemoteError, match="SOURCE_CHANGED"):
            reader(DESCRIBE, path=on(relay.port) + "?again")
        assert len(server.call("ListDatasets").datasets) == 1


def test_https_trusts_only_the_callers_authorities(machine, server, www):
    key, certificate = machine.directory / "key.pem", machine.directory / "certificate.pem"
    machine.run(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
    )
    directives = f"""
        ssl_certificate {certificate}; ssl_certificate_key {key};
        location /plain {{ return 302 http://127.0.0.1:$server_port/; }}"""
    variables = {
        "SSL_CERT_FILE": "certificate.pem",
        "CURL_CA_BUNDLE": None,
        "REQUESTS_CA_BUNDLE": None,
    }
    trusting = Reader(machine, environment=variables)
    with nginx(machine, www, directives, tls=True) as port, Relay(port, MIB, busy=False) as relay:
        with pytest.raises(RemoteError, match=r"SOURCE_UNREADABLE.*certificate"):
            Reader(machine)(DESCRIBE, path=on(port, "https"))
        assert trusting(DESCRIBE, path=on(relay.port, "https")) == EXPECTED
        with pytest.raises(RemoteError, match="redirects to a URL that is not https"):
            trusting(DESCRIBE, path=f"https://127.0.0.1:{port}/plain")


@pytest.fixture(scope="module")
def store():
    with contextlib.closing(Machine("host")) as machine:
        yield Seaweed(machine)


def customer(machine, port, **changes):
    variables = {name: None for name in os.environ if name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}/",
        "AWS_ACCESS_KEY_ID": Seaweed.key_id,
        "AWS_SECRET_ACCESS_KEY": Seaweed.secret + "\n",
    }
    return Reader(machine, environment=variables | changes)


def test_s3_keys_and_directories(machine, server, store):
    reader = customer(machine, store.port, AWS_REGION="eu-west-1")
    directory = "run=1/a b+c:d?e#f%41&é(1)*/"
    index = {name: f"{number}.safetensors" for number, name in enumerate(TENSORS)}
    for name, shard in index.items():
        store.put(directory + shard, save({name: TENSORS[name]}))
    store.put(
        directory + "model.safetensors.index.json", json.dumps({"weight_map": index}).encode()
    )
    assert reader(DESCRIBE, path=f"s3://data/{directory}") == EXPECTED
    for missing, code in (("data/absent", "NoSuchKey"), ("absent/key", "NoSuchBucket")):
        with pytest.raises(RemoteError, match=f"FileNotFoundError.*404 {code}"):
            reader(DESCRIBE, path=f"s3://{missing}")


def test_s3_needs_credentials_even_for_what_is_resident(machine, server, store):
    store.put("private.safetensors", MODEL)
    path = "s3://data/private.safetensors"
    assert customer(machine, store.port)(DESCRIBE, path=path) == EXPECTED
    with pytest.raises(RemoteError, match=r"PermissionError.*403 SignatureDoesNotMatch"):
        customer(machine, store.port, AWS_SECRET_ACCESS_KEY="wrong")(DESCRIBE, path=path)
    nobody = customer(machine, store.port, AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
    with pytest.raises(RemoteError, match=r"PermissionError.*AWS_ACCESS_KEY_ID"):
        nobody(DESCRIBE, path=path)


def test_s3_behind_a_faulty_network(machine, server, store):
    for key in ("steady", "changing"):
        store.put(key, MODEL)
    with Relay(store.port, MIB) as relay:
        reader = customer(machine, relay.port)
        assert reader(DESCRIBE, path="s3://data/steady") == EXPECTED
        assert min(relay.dropped, relay.refused) > 5

        once = [CHANGED]
        relay.on_drop = lambda: once and store.put("changing", once.pop())
        with pytest.raises(RemoteError, match="SOURCE_CHANGED"):
            reader(DESCRIBE, path="s3://data/changing")
