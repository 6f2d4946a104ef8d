"""Put a report together."""

from html import escape

from edgeport.report.layers import layer_rows, to_csv
from edgeport.report.subject import Reported

REPORT_SUFFIXES = (".html", "_layers.csv")


def report_files(reported: Reported) -> dict[str, bytes]:
    table = to_csv(layer_rows(reported))
    page = f'<!doctype html><meta charset="utf-8"><title>Layers</title><pre>{escape(table.decode())}</pre>'
    return {
        reported.name + suffix: content for suffix, content in zip(REPORT_SUFFIXES, (page.encode(), table), strict=True)
    }
