"""Lays files out as a directory that runs from anywhere, with only glibc from the system.

Each ELF file is stripped. The libraries of the build environment that it needs go into lib/private,
where a program that links libresident from lib/ does not find them.
"""

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any


def is_dynamic_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF" and bool(linked_libraries(path))


def linked_libraries(program: Path) -> list[Path]:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    found = (line.partition(" => ")[2].rpartition(" (")[0] for line in listing.splitlines())
    return [Path(path) for path in found if path]


def license_of(package: dict[str, Any]) -> str:
    """Takes a record from conda-meta."""
    texts = Path(package["extracted_package_dir"], "info", "licenses").rglob("*")
    heading = f"==== {package['name']} {package['version']}: {package['license']}"
    found = [text.read_text(errors="replace") for text in sorted(texts) if text.is_file()]
    return "\n\n".join([heading, *found])


def licenses(environment: Path, libraries: set[Path]) -> str:
    """The licence of each package that a shipped library or a statically linked part comes from."""
    linked_in = {"cli11", "dlpack", "libnghttp2-static", "nlohmann_json", "xxhash"}
    shipped = {f"lib/{library.name}" for library in libraries}
    records = sorted((environment / "conda-meta").glob("*.json"))
    return "\n\n".join(
        license_of(package)
        for package in (json.loads(record.read_text()) for record in records)
        if package["name"] in linked_in or not shipped.isdisjoint(package["files"])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environment", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--keep-symbols", action="store_true")
    parser.add_argument("files", nargs="+", metavar="DESTINATION=SOURCE")
    arguments = parser.parse_args()
    environment: Path = arguments.environment
    root: Path = arguments.out

    files = {root / to: Path(source) for to, source in (f.split("=", 1) for f in arguments.files)}
    programs = {to for to, source in files.items() if is_dynamic_elf(source)}
    needed = {
        program: {
            each for each in linked_libraries(files[program]) if each.is_relative_to(environment)
        }
        for program in programs
    }
    libraries = {library for each in needed.values() for library in each}
    private = root / "lib" / "private"
    files |= {private / library.name: library for library in libraries}
    search_paths = {
        program: [*([private] if each else []), root / "lib"] for program, each in needed.items()
    }
    search_paths |= {private / library.name: [private] for library in libraries}

    for destination, source in files.items():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, destination)
        destination.chmod(0o755 if os.access(source, os.X_OK) else 0o644)
    (root / "THIRD_PARTY_LICENSES").write_text(licenses(environment, libraries))

    tools = environment / "bin"
    if not arguments.keep_symbols:
        strip = tools / "x86_64-conda-linux-gnu-strip"
        subprocess.run([strip, "--strip-unneeded", *search_paths], check=True)
    by_rpath: dict[str, list[Path]] = {}
    for program, directories in search_paths.items():
        relative = (os.path.relpath(directory, program.parent) for directory in directories)
        by_rpath.setdefault(":".join(f"$ORIGIN/{path}" for path in relative), []).append(program)
    for rpath, group in by_rpath.items():
        subprocess.run(
            [tools / "patchelf", "--force-rpath", "--set-rpath", rpath, *group], check=True
        )


if __name__ == "__main__":
    main()
