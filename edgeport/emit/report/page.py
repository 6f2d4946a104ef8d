"""Render the report. The page is complete without its script, which adds sorting, searching and tooltips."""

import base64
import hashlib
from importlib import resources
from importlib.metadata import version

from markupsafe import Markup

from edgeport.emit.report import overview, plots, text
from edgeport.emit.report.layers import int16_rows, layer_rows, rows_of, to_csv
from edgeport.emit.report.subject import Reported
from edgeport.text import count

REPORT_SUFFIXES = (".html", "_layers.csv")


def report_files(reported: Reported) -> dict[str, bytes]:
    """`NAME.html` and `NAME_layers.csv`, by name."""
    rows, results = layer_rows(reported), []
    if reported.build:
        from edgeport.emit.report.pictures import side_by_side  # `check` need not wait for Pillow.

        results = list(side_by_side(reported.build))
    accuracy = reported.build.accuracy if reported.build else None
    table, script = to_csv(rows), static_file("table.js") + static_file("plots.js")
    page = render(
        "page.html.jinja",
        **vars(reported),
        compiled=reported.compiled,
        itemised=reported.itemised,
        version=version("edgeport"),
        headline=overview.headline(reported),
        tiles=list(overview.tiles(reported, rows)),
        next_steps=reported.next_steps,
        finding_rows=[rows_of(finding, rows) for finding in reported.findings],
        int16_rows=set(int16_rows(rows)),
        stages=overview.stages(reported),
        rows=rows,
        by_layer=plots.cycles_by_layer(rows),
        by_type=plots.cycles_by_type(rows) if reported.itemised else [],
        sram=plots.sram_over_time(rows, reported.target),
        error=plots.error_by_depth(rows),
        stream=accuracy and plots.error_over_time(accuracy.agreement),
        results=results,
        table=table,
        style=static_file("page.css") + static_file("plots.css") + static_file("table.css"),
        script=script,
        script_hash=hashlib.sha256(script.encode()).digest(),
    )
    return {reported.name + end: content for end, content in zip(REPORT_SUFFIXES, (page.encode(), table), strict=True)}


def static_file(name: str) -> Markup:
    return Markup((resources.files("edgeport.emit.report") / "static" / name).read_text(encoding="utf-8"))


def render(template: str, /, **context: object) -> str:
    import jinja2  # A `check` without a report need not wait for it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgeport.emit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.visible(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "base64": lambda content: Markup(base64.b64encode(content).decode()),
        "commas": "{:,}".format,
        "prose": text.prose,
        "column_width": text.column_width,
        "percent": text.percent,
    }
    environment.globals["count"] = count
    return environment.get_template(template).render(context)
