"""Amazon's services on loopback, as their documentation describes them."""

import hashlib
import hmac
import itertools
import json
import re
import time
from urllib.parse import parse_qsl


def signature(request, secret):
    """What Signature Version 4 gives for a request without a query."""
    scope, names = re.search(
        r"Credential=\w+/([^,]+), ?SignedHeaders=([^,]+)", request.headers["Authorization"]
    ).groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    payload = request.headers["x-amz-content-sha256"]
    canonical = "\n".join([request.command, request.path, "", headers, names, payload])
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    text = "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, digest])
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


class Account:
    """Issues temporary keys, and has an S3 store that checks them."""

    def __init__(self, store):
        self.store, store.intercept = store, self.check
        self.lifetime = 3600
        self.keys = {}
        self.public = set()
        self.requester_pays = False
        self.signers = []
        self._numbers = itertools.count(1)

    def issue(self):
        number = next(self._numbers)
        self.keys[f"KEY{number}"] = keys = {
            "AccessKeyId": f"KEY{number}",
            "SecretAccessKey": f"hush/{number}",
            "SessionToken": f"hush+token{number}",
            "Expiration": time.strftime(
                "%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + self.lifetime)
            ),
        }
        return keys

    def check(self, request):
        def refuse(code, status=403):
            return request.reply(status, body=f"<Error><Code>{code}</Code></Error>".encode())

        if not (authorization := request.headers["Authorization"]):
            return request.name not in self.public and refuse("AccessDenied")
        key_id = re.search(r"Credential=(\w+)", authorization)[1]
        self.signers.append(key_id)
        if not (keys := self.keys.get(key_id)):
            return refuse("InvalidAccessKeyId")
        if request.headers["x-amz-security-token"] != keys["SessionToken"]:
            return refuse("InvalidToken", 400)
        if not authorization.endswith(signature(request, keys["SecretAccessKey"])):
            return refuse("SignatureDoesNotMatch")
        pays = request.headers["x-amz-request-payer"] == "requester" and "payer" in authorization
        return self.requester_pays and not pays and refuse("AccessDenied")

    def _as_json(self, request):
        keys = dict(self.issue())
        keys |= {"Code": "Success", "Token": keys.pop("SessionToken")}
        return request.reply(200, {"Content-Type": "application/json"}, json.dumps(keys).encode())

    def container_agent(self, request):
        """EKS Pod Identity's agent, which wants the pod's token."""
        if request.headers["Authorization"] != "pod-token":
            return request.reply(401)
        return self._as_json(request)

    def instance_metadata(self, request):
        """Version 2, which wants a session token."""
        if (request.command, request.name) == ("PUT", "latest/api/token"):
            return request.reply(200, body=b"session")
        if request.headers["x-aws-ec2-metadata-token"] != "session":
            return request.reply(401)
        if request.name == "latest/meta-data/iam/security-credentials/":
            return request.reply(200, body=b"node-role")
        return self._as_json(request)

    def sts(self, request):
        """AssumeRoleWithWebIdentity for the token "jwt", and AssumeRole for any known key."""
        form = dict(parse_qsl(request.body.decode()))
        action = form["Action"]
        is_signed = any(f"={key}/" in request.headers.get("Authorization", "") for key in self.keys)
        if not (is_signed if action == "AssumeRole" else form["WebIdentityToken"] == "jwt"):
            error = b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
            return request.reply(403, body=error)
        keys = "".join(f"<{name}>{value}</{name}>" for name, value in self.issue().items())
        result = f"<{action}Result><Credentials>{keys}</Credentials></{action}Result>"
        return request.reply(200, body=f"<{action}Response>{result}</{action}Response>".encode())


def tunnel_to(handle, tls):
    """A proxy's `intercept` that answers CONNECT itself, and passes the requests to `handle`."""

    def intercept(request):
        if request.command != "CONNECT":
            return handle(request)
        request.send_response(200)
        request.end_headers()
        request.request = tls.wrap_socket(request.request, server_side=True)
        request.setup()
        request.close_connection = False
        return True

    return intercept
