"""What the benchmarks found: printed as it comes, and then as JSON and a chart."""

import json
from xml.sax.saxutils import escape


class Report:
    def __init__(self):
        self.machine = ""
        self.tables = {}
        self.targets = []

    def table(self, title, rows):
        """Each row maps the same column names to values."""
        self.tables[title] = rows
        cells = [list(rows[0]), *([_text(value) for value in row.values()] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        print(f"\n{title}")
        for first, *others in cells:
            print(first.ljust(widths[0]), *map(str.rjust, others, widths[1:]), sep="  ")

    def target(self, what, value, *, at_least=None, at_most=None):
        met = value >= at_least if at_most is None else value <= at_most
        bound = f"at least {at_least}" if at_most is None else f"at most {at_most}"
        self.targets.append({"ratio": what, "found": value, "target": bound, "met": met})

    def finish(self, directory):
        if not self.targets:
            return
        self.table("Targets", self.targets)
        directory.mkdir(parents=True, exist_ok=True)
        found = {"machine": self.machine, "tables": self.tables}
        (directory / "benchmarks.json").write_text(json.dumps(found, indent=1) + "\n")
        if rows := self.tables.get(CHARTED):
            (directory / "loading.svg").write_text(_chart(rows, self.machine))


CHARTED = "8 GiB from the page cache to the GPU"


def _text(value):
    if isinstance(value, bool):
        return "yes" if value else "NO"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return "-" if value is None else str(value)


def _chart(rows, machine):
    left, span, step, top = 230, 400, 30, 66
    most = max(row["GB/s"] for row in rows)
    height = top + step * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}"'
        ' font-family="sans-serif" font-size="14" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="26" font-size="17" font-weight="bold">{CHARTED}</text>',
        f'<text x="12" y="46" fill="#59636e">{escape(machine)}</text>',
    ]
    for number, row in enumerate(sorted(rows, key=lambda row: -row["GB/s"])):
        y, width = top + step * number, round(span * row["GB/s"] / most)
        colour = "#0969da" if row["way"].startswith("Resident") else "#afb8c1"
        parts += [
            f'<text x="{left - 10}" y="{y + 15}" text-anchor="end">{escape(row["way"])}</text>',
            f'<rect x="{left}" y="{y}" width="{width}" height="20" fill="{colour}"/>',
            f'<text x="{left + width + 8}" y="{y + 15}">{row["GB/s"]:.1f} GB/s</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
