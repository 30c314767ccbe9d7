"""pack_wheel.py TREE PYPROJECT README ENTRY_POINTS WHEEL: packs the tree as a package."""

import base64
import hashlib
import sys
import zipfile
from pathlib import Path
from typing import Any

import tomllib


def dist_info(
    project: dict[str, Any], readme: str, plugins: str, version: str, tag: str
) -> dict[str, str]:
    scripts = "".join(f"{name} = {target}\n" for name, target in project["scripts"].items())
    return {
        "METADATA": (
            f"Metadata-Version: 2.4\nName: {project['name']}\nVersion: {version}\n"
            f"Summary: {project['description']}\nLicense-Expression: {project['license']}\n"
            f"Requires-Python: {project['requires-python']}\n"
            f"Description-Content-Type: text/markdown\n\n{readme}"
        ),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: resident\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": f"[console_scripts]\n{scripts}\n{plugins}",
    }


def record_of(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}\n"


def main(tree: Path, pyproject: Path, readme: Path, entry_points: Path, out: Path) -> None:
    name, version, tag = out.stem.split("-", 2)
    paths = sorted(path for path in tree.rglob("*") if path.is_file())
    files = {f"{name}/{path.relative_to(tree)}": path.read_bytes() for path in paths}
    info = f"{name}-{version}.dist-info"
    project = tomllib.loads(pyproject.read_text())["project"]
    texts = readme.read_text(encoding="utf-8"), entry_points.read_text()
    for file, text in dist_info(project, *texts, version, tag).items():
        files[f"{info}/{file}"] = text.encode()
    record = "".join(record_of(*file) for file in files.items()) + f"{info}/RECORD,,\n"
    files[f"{info}/RECORD"] = record.encode()

    with zipfile.ZipFile(out, "w") as wheel:
        for file, data in files.items():
            entry = zipfile.ZipInfo(file)  # With no time in it, so that the bytes repeat.
            entry.external_attr = (0o100755 if file.startswith(f"{name}/bin/") else 0o100644) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
