"""The commands of docs/getting-started.md, against the output that the page shows."""

import re

import pytest

from harness import HOME

pytestmark = [pytest.mark.frameworks, pytest.mark.backends("host")]

SELF_STARTED = {"RESIDENT_SOCKET": None}


def steps():
    """Each block of commands, with the block of output that follows it, or else with ""."""
    text = (HOME / "docs/getting-started.md").read_text()
    found = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", text, re.M | re.S)
    assert len(found) == text.count("```sh") > 0
    return found


def comparable(output):
    """The output without the parts that differ between machines."""
    output = re.sub(r"-[0-9a-f]{16}\b", "-KEY", output)
    return re.sub(r"[\d.]+ \w+ of [\d.]+ \w+ free", "FREE", output)


def test_each_step_prints_what_the_page_shows(machine):
    directory = machine.directory / "work"
    directory.mkdir()
    try:
        for commands, shown in steps():
            done = machine.run("bash", "-ec", commands, cwd=directory, environment=SELF_STARTED)
            assert comparable(done.stdout) == comparable(shown), commands
            assert done.stderr == "", commands
    finally:
        machine.run("resident", "stop", check=False, environment=SELF_STARTED)
    assert list(directory.iterdir()) == []
