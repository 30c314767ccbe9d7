"""A web server on loopback that misbehaves on request."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from urllib.parse import unquote


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.name = unquote(self.path.partition("?")[0][1:])
        self.cut_at = None
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, dict(self.headers)))
        if not self.server.intercept(self):
            self.serve(self.server.files.get(self.name))

    do_CONNECT = do_HEAD = do_POST = do_PUT = do_GET

    def reply(self, status, headers=(), body=b""):
        self.send_response(status)
        if self.server.lengths:
            self.send_header("Content-Length", len(body))
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: self.cut_at])
        self.close_connection = self.cut_at is not None or not self.server.lengths
        return True

    def serve(self, data):
        if data is None:
            return self.reply(404)
        headers = {"ETag": self.server.etag_of(data)} if self.server.etags else {}
        if not (self.server.ranges and self.headers["Range"]):
            return self.reply(200, headers, memoryview(data))
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if first >= len(data):
            return self.reply(416)
        last = min(last, len(data) - 1, first + self.server.longest - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return self.reply(206, headers, memoryview(data)[first : last + 1])


class WebServer(ThreadingHTTPServer):
    """`intercept` sees each request first, and returns whether it has replied."""

    request_queue_size = 64

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.files, self.seen = {}, []
        self.ranges = self.etags = self.lengths = True
        self.longest = 1 << 62
        self.intercept = lambda request: False
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_bind(self):
        TCPServer.server_bind(self)  # Without asking DNS for its own name.
        self.server_port = self.server_address[1]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, name, data):
        self.files[name] = data
        return f"{self.url}/{name}"

    @staticmethod
    def etag_of(data):
        return f'"{hash(data)}"'  # Bytes remember their hash.
