"""Real models from the Hugging Face Hub."""

from pathlib import Path

import pytest

WANTED = ["model.safetensors", "*config*.json", "modules.json", "tokenizer.json"]


def download(name):
    """Its directory in the cache. Skips the test if the Hub refuses or does not answer."""
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=WANTED))
    except (errors.HTTPError, errors.LocalEntryNotFoundError) as error:
        pytest.skip(f"{name} cannot be downloaded: {str(error)[:100]}")
