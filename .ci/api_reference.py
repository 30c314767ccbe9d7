"""Writes docs/python-api.md from the package's docstrings. With --check, fails if it is outdated.

It reads the source and imports nothing, so it needs neither a build nor torch.
"""

import ast
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/python-api.md"
HEADER = """# Python API reference

`.ci/api_reference.py` generates this page from the docstrings. [Python](python.md) and
[PyTorch and transformers](torch.md) explain how the parts fit together."""

Definition = ast.FunctionDef | ast.ClassDef


def parse(module: str) -> ast.Module:
    path = ROOT / "client/python" / module.replace(".", "/")
    return ast.parse(
        (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    )


def public_definitions(package: str) -> Iterator[Definition]:
    """Yields what the package's __all__ names, with the functions first."""
    body = parse(package).body
    homes = {
        alias.name: node.module or ""
        for node in body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    (names,) = (
        ast.literal_eval(node.value)
        for node in body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    )
    for name in sorted(names, key=lambda name: (name[0].isupper(), name)):
        found = [n for n in parse(homes[name]).body if isinstance(n, Definition) and n.name == name]
        yield found[-1]


def signature_of(function: ast.FunctionDef, prefix: str) -> str:
    result = ast.unparse(function.returns) if function.returns else "None"
    if any(ast.unparse(each).endswith("property") for each in function.decorator_list):
        return f"{prefix}{function.name}: {result}"
    arguments = re.sub(r"^self(, )?", "", ast.unparse(function.args))
    text = f"{prefix}{function.name}({arguments}) -> {result}"
    # Lines break only after a comma.
    joined = re.sub(r"(?<!,) ", "\0", text)
    return textwrap.fill(joined, 100, subsequent_indent="    ", break_on_hyphens=False).replace(
        "\0", " "
    )


def paragraphs_of(definition: Definition) -> Iterator[str]:
    """Turns the sections of a docstring in Google's style into lists."""
    for paragraph in filter(None, (ast.get_docstring(definition) or "").split("\n\n")):
        heading, _, rest = paragraph.partition(":\n")
        if heading not in ("Args", "Attributes", "Raises", "Returns", "Warns", "Yields"):
            yield paragraph
            continue
        items = (" ".join(item.split()) for item in re.split(r"\n(?= {4}\w+: )", rest))
        lines = (re.sub(r"^(\w+):", r"`\1`:", item) for item in items)
        yield f"{heading.replace('Args', 'Arguments')}:"
        yield "\n".join(textwrap.fill(f"- {line}", 100, subsequent_indent="  ") for line in lines)


def section_of(definition: Definition, package: str) -> Iterator[str]:
    if not ast.get_docstring(definition):
        sys.exit(f"{package}.{definition.name} is public, and has no docstring.")
    yield f"### {package}.{definition.name}"
    if isinstance(definition, ast.FunctionDef):
        yield f"```python\n{signature_of(definition, '')}\n```"
    yield from paragraphs_of(definition)
    for member in definition.body if isinstance(definition, ast.ClassDef) else ():
        if isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
            yield f"```python\n{signature_of(member, definition.name + '.')}\n```"
            yield from paragraphs_of(member)


def main() -> None:
    parts = [HEADER]
    for package in ("resident", "resident.torch"):
        parts.append(f"## {package}")
        for definition in public_definitions(package):
            parts += section_of(definition, package)
    text = "\n\n".join(parts) + "\n"
    if "--check" not in sys.argv:
        PAGE.write_text(text)
    elif PAGE.read_text() != text:
        sys.exit("docs/python-api.md is outdated. Run python3 .ci/api_reference.py.")


if __name__ == "__main__":
    main()
