"""docs/operators.md lists what the registry holds. Run this module to rewrite its table."""

import re
from collections import defaultdict
from pathlib import Path

from edgeport.importers.onnx.operators import REFUSALS
from edgeport.importers.onnx.registry import OPERATORS

PAGE = Path(__file__).resolve().parents[3] / "docs" / "operators.md"


def supported():
    rows = defaultdict(list)
    for kind, operator in sorted(OPERATORS.items()):
        rows[operator.convert.__module__.rpartition(".")[2].capitalize(), operator.limits].append(kind)
    lines = [f"| {family} | {', '.join(kinds)} | {limits} |" for (family, limits), kinds in sorted(rows.items())]
    return ["| Family | Operators | Limits |", "|---|---|---|", *lines]


def refused():
    rows = defaultdict(list)
    for kind, reason in sorted(REFUSALS.items()):
        rows[reason].append(kind)
    lines = [f"| {', '.join(kinds)} | {reason[0].upper()}{reason[1:]} |" for reason, kinds in rows.items()]
    return ["| Operators | Why not |", "|---|---|", *lines]


def current(page):
    for table in (supported(), refused()):
        page, count = re.subn(rf"{re.escape(table[0])}\n(\|.*\n)*", "\n".join(table) + "\n", page)
        assert count == 1
    return page


def test_the_tables_are_current():
    page = PAGE.read_text(encoding="utf-8")
    assert page == current(page), "run: python -m tests.importers.onnx.test_docs"


if __name__ == "__main__":
    PAGE.write_text(current(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
