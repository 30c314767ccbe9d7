"""The server's own AWS identity, and the settings of S3 stores. Every service is a mock."""

import json
import ssl
import subprocess

import pytest

from aws import Account, tunnel_to
from certificates import Authority
from harness import Reader, RemoteError, wait_until
from tenancy import configure

pytestmark = pytest.mark.backends("host")

ROLE = "arn:aws:iam::123456789012:role/reader"
NO_PROXIES = dict.fromkeys(["no_proxy", "NO_PROXY", "http_proxy", "HTTP_PROXY", "HTTPS_PROXY"])


@pytest.fixture
def account(web):
    for name in ("bucket/a", "bucket/ours/a", "bucket/theirs/a"):
        web.add(name, b"data")
    return Account(web)


@pytest.fixture
def start(machine, start_server, start_web, account):
    """Starts a server whose settings name only the mocks, also for the services it must not use."""
    authority, proxy, metadata = Authority(machine, "ca"), start_web(), start_web()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("sts.invalid"))
    proxy.intercept = tunnel_to(account.sts, tls)
    metadata.intercept = account.instance_metadata
    mocks = NO_PROXIES | {
        "AWS_ENDPOINT_URL_S3": account.store.url,
        "AWS_ENDPOINT_URL_STS": "sts.invalid",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": metadata.url,
        "AWS_CA_BUNDLE": authority.path,
        "https_proxy": proxy.url,
    }

    def start(*flags, stderr=None, **variables):
        return start_server(*flags, environment=mocks | variables, stderr=stderr)

    start.metadata = metadata
    return start


@pytest.fixture
def agent(machine, start_web, account):
    """The variables of a pod with EKS Pod Identity."""
    web = start_web()
    web.intercept = account.container_agent
    return {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{web.url}/v1/credentials",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": machine.write("token", b"pod-token"),
    }


def fetch(caller, key="a", **access):
    caller.call("Register", name="m", source={"url": f"s3://bucket/{key}", "access": access})
    return caller.read("m")


def write_keys(machine, keys, profile="default"):
    lines = [
        f"[{profile}]",
        f"aws_access_key_id = {keys['AccessKeyId']}",
        f"aws_secret_access_key = {keys['SecretAccessKey']}",
        f"aws_session_token = {keys['SessionToken']}",
    ]
    machine.write("aws/credentials", "\r\n".join(lines).encode())


@pytest.mark.parametrize("kind", ["keys", "process", "role", "web identity", "container", "node"])
def test_each_source_of_credentials_signs_requests(machine, start, account, agent, kind):
    variables = {"AWS_PROFILE": "work"}
    if kind == "keys":
        write_keys(machine, account.issue(), "work")
    elif kind == "process":
        path = machine.write("keys.json", json.dumps(account.issue() | {"Version": 1}).encode())
        machine.write("aws/config", f"[profile work]\ncredential_process = cat {path}".encode())
    elif kind == "role":
        write_keys(machine, account.issue(), "base")
        text = f"[profile work]\nrole_arn = {ROLE}\nsource_profile = base\nregion = us-east-1"
        machine.write("aws/config", text.encode())
    elif kind == "web identity":
        token = machine.write("jwt", b"jwt")
        variables = {"AWS_WEB_IDENTITY_TOKEN_FILE": token, "AWS_ROLE_ARN": ROLE}
    else:
        variables = agent if kind == "container" else {"AWS_EC2_METADATA_DISABLED": "false"}

    server = start(stderr=subprocess.PIPE, **variables)
    assert (fetch(server), fetch(server, "ours/a")) == (b"data", b"data")
    assert set(account.signers) == {"KEY2" if kind == "role" else "KEY1"}
    assert bool(start.metadata.seen) == (kind == "node")
    server.stop()
    assert "hush" not in server.process.stderr.read()


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("]", "]\n  # A comment."),
        lambda text: text.replace("\naws", "\n\taws"),
        lambda text: text.replace(" = ", ": ").replace("aws_access", "AWS_ACCESS"),
        lambda text: "[other]\n  region = us-west-2\n" + text,
    ],
    ids=["BOM", "indented comment", "indented keys", "colons and upper case", "another profile"],
)
def test_a_credentials_file_is_read_as_people_write_it(machine, start, account, edit):
    write_keys(machine, account.issue())
    path = machine.directory / "aws/credentials"
    path.write_text(edit(path.read_text()), encoding="utf-8")
    assert fetch(start(AWS_PROFILE=""), endpoint=account.store.url + "/") == b"data"


def test_a_file_that_cannot_be_parsed_does_not_change_the_identity(machine, start, account, agent):
    machine.write("aws/credentials", "[default]\naws_access_key_id = A".encode("utf-16"))
    with pytest.raises(RemoteError, match='credentials" is not an INI file in UTF-8'):
        fetch(start(**agent))
    assert not account.keys


def test_without_settings_nothing_is_signed_and_instance_metadata_is_not_asked(start, account):
    with pytest.raises(RemoteError, match=r"SOURCE_DENIED.*AWS_ACCESS_KEY_ID"):
        fetch(start())
    assert (account.signers, start.metadata.seen) == ([], [])


def test_keys_are_renewed_before_they_expire(start, account, agent):
    account.lifetime = 2
    server = start(**agent)
    wait_until(lambda: fetch(server) and account.signers[-1] != "KEY1", 0.1)
    assert all("Authorization" in headers for _, headers in account.store.seen)


def test_revoked_keys_are_replaced(start, account, agent):
    server = start(**agent)
    fetch(server)
    del account.keys["KEY1"]

    def succeeds():
        try:
            return fetch(server)
        except RemoteError:
            return False

    wait_until(succeeds, 0.1)
    assert list(account.keys) == ["KEY2"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", '"work": there is no such profile'),
        ("[profile work]\nsso_session = company", "single sign-on"),
        ("[profile work]\ncredential_process = false", "credential_process failed"),
        (
            "[profile work]\naws_access_key_id = OLD\naws_secret_access_key = x",
            "InvalidAccessKeyId",
        ),
    ],
)
def test_a_broken_identity_is_named_and_spares_public_objects(
    machine, start, account, config, cause
):
    machine.write("aws/config", config.encode())
    account.public.add("bucket/ours/a")
    server = start(AWS_PROFILE="work")
    with pytest.raises(RemoteError, match=f"SOURCE_DENIED.*{cause}"):
        fetch(server)
    assert fetch(server, "ours/a") == b"data"


def test_nothing_of_a_callers_identity_is_resolved(machine, start, account, agent):
    start()
    marker = machine.directory / "ran"
    config = machine.write("own", f"[default]\ncredential_process = touch {marker}".encode())
    caller = Reader(machine, environment=agent | {"AWS_CONFIG_FILE": config})
    with pytest.raises(RemoteError, match="PermissionError"):
        caller("resident.open('s3://bucket/a')")
    assert (marker.exists(), account.keys) == (False, {})


def test_a_tenant_has_the_servers_identity_only_within_its_prefixes(
    machine, start, start_web, account, agent
):
    elsewhere = start_web()
    elsewhere.add("bucket/ours/a", b"other")
    flag, tenant = configure(machine, team={"urls": ["s3://bucket/ours/", elsewhere.url]})
    start(flag, **agent)
    with pytest.raises(RemoteError, match="prefixes"):
        fetch(tenant, "theirs/a")
    assert not account.keys
    assert fetch(tenant, "ours/a", requester_pays=True, addressing_style="virtual") == b"data"
    assert "payer" not in str(account.store.seen)

    assert fetch(tenant, "ours/a", endpoint=elsewhere.url) == b"other"
    assert "Authorization" not in str(elsewhere.seen)

    account.store.seen.clear()
    account.store.intercept = lambda request: request.reply(307, {"Location": "/bucket/theirs/a"})
    with pytest.raises(RemoteError, match="prefixes"):
        fetch(tenant, "ours/a")
    assert {path for path, _ in account.store.seen} == {"/bucket/ours/a"}


def test_a_region_cannot_name_another_buckets_host(start):
    with pytest.raises(RemoteError, match="not a valid AWS_REGION"):
        fetch(start(AWS_ENDPOINT_URL_S3=None), region="s3")


def test_a_requester_pays_bucket_needs_the_setting_also_after_a_restart(
    machine, start, account, agent
):
    account.requester_pays = True
    server = start(**agent)
    register = ["resident", "register", "m", "s3://bucket/a", "--lazy"]
    assert "AccessDenied" in machine.run(*register, check=False).stderr
    machine.run(*register, environment={"AWS_REQUEST_PAYER": "requester"})
    server.stop()
    start(**agent)
    assert Reader(machine)("bytes_of(resident.open('m')['data']).decode()") == "data"


@pytest.mark.parametrize("setting", ["variable", "profile"])
def test_a_store_that_refuses_path_style_gets_the_bucket_in_the_host(
    machine, start, account, agent, setting
):
    store = account.store
    # The store is its own proxy. A name under localhost would lead to ::1 first, where another
    # program may have the same port.
    endpoint = "http://store.invalid"
    proxy = {"http_proxy": store.url, "no_proxy": "127.0.0.1"}

    def virtual_only(request):
        if request.headers["Host"] != "bucket.store.invalid":
            return request.reply(400, body=b"<Error><Code>PathStyleRequestNotAllowed</Code>")
        request.path = request.path.removeprefix("http://bucket.store.invalid")
        request.name = f"bucket{request.path}"
        return account.check(request)

    store.intercept = virtual_only
    machine.write("aws/config", f"[default]\nendpoint_url = {endpoint}\n".encode())
    server = start(AWS_ENDPOINT_URL_S3=None, **proxy, **agent)
    register = ["resident", "register", "m", "s3://bucket/a"]
    assert "AWS_S3_ADDRESSING_STYLE=virtual" in machine.run(*register, check=False).stderr
    if setting == "profile":
        with (machine.directory / "aws/config").open("a") as config:
            config.write("s3 =\n  addressing_style = virtual\n")
    style = "virtual" if setting == "variable" else None
    machine.run(*register, environment={"AWS_S3_ADDRESSING_STYLE": style})
    assert (server.read("m"), account.signers[-1]) == (b"data", "KEY1")
