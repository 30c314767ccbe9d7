"""A tenant's TCP port, with mutual TLS and on loopback without."""

import grpc
import pytest

from certificates import Authority
from harness import Caller, RemoteError
from tenancy import configure
from watched import Watched

pytestmark = pytest.mark.backends("host")


@pytest.fixture
def listen(machine, start_server):
    def listen(tcp):
        flag, tenant = configure(machine, a={"tcp": tcp})
        (event,) = Watched(machine, start_server, flag).events("listening")
        tenant.put("x", b"bytes")
        return f"localhost:{event['tcp_port']}"

    return listen


def plain(address):
    return Caller(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))


def test_it_gives_bytes_and_no_handle(listen):
    caller = plain(listen("127.0.0.1:0"))
    assert (caller.status().tenant, caller.read("x")) == ("a", b"bytes")
    for method, fields in (("Acquire", {"name": "x"}), ("Allocate", {}), ("Seal", {})):
        with pytest.raises(RemoteError, match=r"NOT_PERMITTED.*no handle"):
            caller.call(method, **fields)


def test_only_a_certificate_of_the_named_authority_gets_in(machine, listen):
    ours, theirs = Authority(machine, "ours"), Authority(machine, "theirs")
    certificate, key = map(str, ours.issue("localhost"))
    files = {"certificate": certificate, "key": key, "client_ca": str(ours.path)}
    address = listen({"address": "127.0.0.1:0"} | files)
    assert Caller(ours.channel(address, *ours.issue("client"))).read("x") == b"bytes"
    for stranger in (
        plain(address),
        Caller(ours.channel(address)),
        Caller(ours.channel(address, *theirs.issue("client"))),
    ):
        with pytest.raises(RemoteError, match="UNAVAILABLE"):
            stranger.names()
