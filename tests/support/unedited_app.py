"""A web application that knows nothing of Resident. gunicorn serves `wsgi`, and uvicorn `asgi`."""

import json
import os

from sentence_transformers import SentenceTransformer
from transformers import pipeline

classify = pipeline("text-classification", "encoder")
encoder = SentenceTransformer("encoder/sentences", device=classify.device.type)


def answer():
    return json.dumps([os.getpid(), classify("a cat purrs"), encoder.encode("a dog").tolist()])


def wsgi(request, start_response):
    start_response("200 OK", [])
    return [answer().encode()]


async def asgi(scope, receive, send):
    assert scope["type"] == "http"
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": answer().encode()})


if __name__ == "__main__":
    os.write(1, f"{answer()}\n".encode())
