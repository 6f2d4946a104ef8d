"""One page of reports/ each.

A section has a `TITLE`, `measure()`, which returns its figures as JSON, and `goals(figures)` and `page(figures)`. It
may have `files(figures)` too. Its docstring is printed on the page as the method.
"""
