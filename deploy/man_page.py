"""man_page.py PROGRAM PAGE: writes a program's man page from its --help, and its commands'."""

import re
import subprocess
import sys
from collections.abc import Container, Iterator
from pathlib import Path

SEE_ALSO = {"resident": "residentd", "residentd": "resident"}


def output_of(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def escaped(text: str) -> str:
    return "\\&" + " ".join(text.split()).replace("\\", "\\e").replace("-", "\\-")


def entries_under(heading: str, help_text: str) -> list[tuple[str, str]]:
    """Returns the terms and explanations of a section."""
    section = re.search(rf"^{heading}:\n(.*?)(?:\n\n|\Z)", help_text, re.M | re.S)
    entries = re.split(r"\n(?= {1,12}\S)", section[1]) if section else []
    parts = (re.split(r"(?<![, ]) {2,}|\n", entry.strip(), maxsplit=1) for entry in entries)
    return [(part[0], "".join(part[1:])) for part in parts if "--help" not in part[0]]


def description_of(help_text: str, inherited: Container[tuple[str, str]] = ()) -> Iterator[str]:
    """Yields the usage line, the arguments and options, and any closing paragraph."""
    usage = re.search(r"^\S*?(resident\w*)( .*\[OPTIONS\].*)$", help_text, re.M)
    assert usage, help_text
    yield f".PP\n.B {escaped(usage[1] + usage[2])}"
    for heading in ("POSITIONALS", "OPTIONS"):
        for term, explanation in entries_under(heading, help_text):
            if (term, explanation) not in inherited:
                yield f".TP\n.B {escaped(term)}\n{escaped(explanation)}"
    last = help_text.strip().split("\n\n")[-1]
    if not re.match(r"[A-Z]+:\n", last):
        yield f".PP\n{escaped(last)}"


def page_of(program: str) -> Iterator[str]:
    name, help_text = Path(program).name, output_of(program, "--help")
    release = output_of(program, "--version").strip()
    yield f'.TH {name.upper()} 1 "" "Resident {release}"\n.ad l\n.nh'
    yield f".SH NAME\n{name} \\- {escaped(help_text.partition(chr(10) * 2)[0])}\n.SH SYNOPSIS"
    yield from description_of(help_text)
    for index, (command, summary) in enumerate(entries_under("SUBCOMMANDS", help_text)):
        yield ".SH COMMANDS\n" * (index == 0) + f".SS {command}\n{escaped(summary)}."
        yield from description_of(
            output_of(program, command, "--help"), entries_under("OPTIONS", help_text)
        )
    yield f'.SH "SEE ALSO"\n.BR {SEE_ALSO[name]} (1)'


if __name__ == "__main__":
    Path(sys.argv[2]).write_text("\n".join(page_of(sys.argv[1])) + "\n")
