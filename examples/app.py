"""Four workers that each load the same model. Nothing here knows of Resident.

resident run -- python examples/app.py
"""

import multiprocessing
import sys
from multiprocessing.synchronize import Barrier

from transformers import pipeline

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVIEWS = ["A joy to use.", "It broke in a day.", "Better than I hoped.", "Slow and loud."]


def serve(review: str, all_loaded: Barrier) -> None:
    classify = pipeline("text-classification", MODEL)  # It takes the GPU if there is one.
    all_loaded.wait()
    print(f"{classify(review)[0]['label']}: {review}\n", end="")


def main() -> int:
    context = multiprocessing.get_context("spawn")
    all_loaded = context.Barrier(len(REVIEWS), timeout=600)
    workers = [context.Process(target=serve, args=(review, all_loaded)) for review in REVIEWS]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return any(worker.exitcode for worker in workers)


if __name__ == "__main__":
    sys.exit(main())
