"""The text of `edgeport explain` and of docs/findings.md, from the docstrings of rules and errors."""

import difflib
from typing import NamedTuple

from edgeport import checks, evaluate, samples  # noqa: F401 (importing them registers their rules)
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
    key = code.strip("[]").lower().replace("_", "-")
    if key not in PAGES:
        guess = "".join(f"Did you mean {near}? " for near in difflib.get_close_matches(key, PAGES, 1))
        raise UsageError(f"No finding has the code {code!r}.", f"{guess}`edgeport explain` lists them all.")
    return Page(key, *PAGES[key])


def all_pages() -> list[Page]:
    return [Page(code, *page) for code, page in sorted(PAGES.items())]


def markdown() -> str:
    pages = all_pages()
    index = [f"| [`{page.code}`](#{page.code}) | {page.severity} | {page.summary} |" for page in pages]
    sections = [f"\n## {page.code}\n\nSeverity: {page.severity}.\n\n{page.text}" for page in pages]
    return "\n".join([_INTRODUCTION, "| Code | Severity | Cause |", "|---|---|---|", *index, *sections]) + "\n"
