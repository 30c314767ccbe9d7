"""The Hugging Face Hub and its storage on loopback, as their documentation describes them."""

import hashlib
import itertools
import json
import os
import time
from urllib.parse import parse_qsl, urlencode

from arrays import DESCRIBE
from harness import Reader


def blob_of(data):
    return hashlib.sha256(data).hexdigest()


class Hub:
    """A file's URL redirects to a signed one, which is valid only for the Range that was sent."""

    def __init__(self, machine, web, storage):
        self.machine, self.web, self.storage = machine, web, storage
        web.intercept, storage.intercept = self.answer, self.deliver
        self.revisions = {}
        self.oldest_signature = self.refused = self._limited_until = 0
        self._signatures = itertools.count(1)
        self.environment = {
            name: None for name in os.environ if name.startswith(("HF_", "HUGGING"))
        }
        self.environment |= {"HF_ENDPOINT": web.url, "HF_HOME": machine.directory / "hf"}

    def push(self, revision, files, repository="models/owner/model"):
        commit = hashlib.sha1(repr({n: blob_of(d) for n, d in files.items()}).encode()).hexdigest()
        siblings = [
            {"rfilename": name, "lfs": {"sha256": blob_of(data)}} for name, data in files.items()
        ]
        listing = {"sha": commit, "siblings": siblings}
        for name in (revision, commit):
            self.web.add(f"api/{repository}/revision/{name}", json.dumps(listing).encode())
            self.revisions[f"{repository.removeprefix('models/')}/resolve/{name}/"] = commit, files
        self.storage.files |= {blob_of(data): data for data in files.values()}
        return commit

    def cache(self, commit, files, *names):
        self.machine.write("hf/hub/models--owner--model/refs/main", commit.encode())
        for name in names:
            self.machine.write(
                f"hf/hub/models--owner--model/snapshots/{commit}/{name}", files[name]
            )

    def limit_for(self, seconds):
        self._limited_until = time.monotonic() + seconds

    def answer(self, request):
        if (left := self._limited_until - time.monotonic()) > 0:
            self.refused += 1
            policy = '"fixed window";"resolvers";q=3000;w=300'
            limit = f'"resolvers";r=0;t={int(left)}'
            return request.reply(429, {"RateLimit": limit, "RateLimit-Policy": policy})
        if request.name in self.web.files:
            return False
        for prefix, (commit, files) in self.revisions.items():
            if not request.name.startswith(prefix):
                continue
            headers = {"X-Repo-Commit": commit}
            if (data := files.get(request.name.removeprefix(prefix))) is None:
                return request.reply(404, headers | {"X-Error-Code": "EntryNotFound"})
            query = {"signature": next(self._signatures), "range": request.headers["Range"] or ""}
            location = f"{self.storage.url}/{blob_of(data)}?{urlencode(query)}"
            headers |= {"X-Linked-Etag": f'"{blob_of(data)}"', "X-Linked-Size": len(data)}
            return request.reply(302, headers | {"Location": location})
        return request.reply(404, {"X-Error-Code": "RevisionNotFound"})

    def deliver(self, request):
        query = dict(parse_qsl(request.path.partition("?")[2]))
        is_for_range = query.get("range", request.headers["Range"]) == request.headers["Range"]
        is_valid = is_for_range and int(query["signature"]) >= self.oldest_signature
        return not is_valid and request.reply(403)

    def open(self, url, **environment):
        return Reader(self.machine, environment=self.environment | environment)(DESCRIBE, path=url)

    def register(self, server, url):
        access = {"endpoint": self.web.url, "hub_cache": str(self.machine.directory / "hf/hub")}
        server.call("Register", name="m", source={"url": url, "access": access})
