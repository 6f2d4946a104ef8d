"""The text of `edgeport explain` and of docs/findings.md, from the docstrings of rules and errors."""

import difflib
import importlib
from pathlib import Path
from typing import NamedTuple

from edgeport.errors import UsageError
from edgeport.findings import PAGES, Severity

_INTRODUCTION = """\
# Findings

Every message that edgeport gives about a model has a code. `edgeport explain CODE` prints the same text as this page.

| Severity | Meaning | Exit status |
|---|---|---|
| error | The model would not run, would not fit, or would give wrong results | 1; 2 for wrong usage or a bad file |
| warning | It runs, but slower or less accurately than it could | 0; 1 with `--strict` |
| info | Worth knowing | 0 |

`edgeport explain --markdown > docs/findings.md` writes this page from the docstrings of the rules.
"""


class Page(NamedTuple):
    code: str
    severity: Severity
    text: str

    @property
    def summary(self) -> str:
        return " ".join(self.text.partition("\n\n")[0].split())


def explain(code: str) -> Page:
    """The page for a finding's code."""
    pages = {page.code: page for page in all_pages()}
    wanted = code.strip("[]").lower().replace("_", "-")
    if wanted not in pages:
        guess = "".join(f"Did you mean {near}? " for near in difflib.get_close_matches(wanted, pages, 1))
        raise UsageError(f"No finding has the code {code!r}.", f"{guess}`edgeport explain` lists them all.")
    return pages[wanted]


def all_pages() -> list[Page]:
    """By code. A rule registers its page on import; to import every module would load the heavy front ends."""
    package = Path(__file__).parent
    for source in package.rglob("*.py"):
        if b"\n@rule(" in source.read_bytes():
            importlib.import_module(".".join(source.relative_to(package.parent).with_suffix("").parts))
    return [Page(code, *page) for code, page in sorted(PAGES.items())]


def markdown() -> str:
    pages = all_pages()
    index = [f"| [`{page.code}`](#{page.code}) | {page.severity} | {page.summary} |" for page in pages]
    sections = [f"\n## {page.code}\n\nSeverity: {page.severity}.\n\n{page.text}" for page in pages]
    return "\n".join([_INTRODUCTION, "| Code | Severity | Cause |", "|---|---|---|", *index, *sections]) + "\n"
