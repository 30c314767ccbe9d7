"""Writes compile_commands.json for clang-tidy and editors. Build first, for generated headers."""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GCC_ONLY = {"-fno-canonical-system-headers"}


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def main() -> None:
    gcc = (ROOT / ".env").resolve() / "bin/x86_64-conda-linux-gnu-gcc"
    for_clang = [
        f"--sysroot={output(gcc, '-print-sysroot')}",
        f"--gcc-install-dir={Path(output(gcc, '-print-libgcc-file-name')).parent}",
    ]
    query = ["aquery", "--noshow_progress", "--output=jsonproto", 'mnemonic("CppCompile", //...)']
    entries = {}
    for action in json.loads(output("./bazelw", *query))["actions"]:
        arguments = [argument for argument in action["arguments"] if argument not in GCC_ONLY]
        source = arguments[arguments.index("-c") + 1]
        if not source.startswith(("bazel-out/", "external/")):
            entries[source] = {
                "directory": str(ROOT),
                "file": source,
                "arguments": arguments + for_clang,
            }
    (ROOT / "compile_commands.json").write_text(json.dumps(list(entries.values()), indent=1))


if __name__ == "__main__":
    main()
