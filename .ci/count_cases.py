"""Prints how many test cases passed, failed and were skipped, from Bazel's build events."""

import json
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def main(events: Path) -> None:
    counts: Counter[str] = Counter()
    for line in events.read_text().splitlines():
        for output in json.loads(line).get("testResult", {}).get("testActionOutput", []):
            if output["name"] == "test.xml":
                report = ElementTree.parse(unquote(output["uri"].removeprefix("file://")))
                counts.update(outcome(case) for case in report.iter("testcase"))
    print(counts["passed"], counts["failed"], counts["skipped"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
