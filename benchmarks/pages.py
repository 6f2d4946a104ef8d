"""Markdown tables, and targets whose verdict is computed from the figure."""

from dataclasses import dataclass

NOT_RUN = "not run"


def measured(rows):
    return {name: row for name, row in rows.items() if row}


@dataclass(frozen=True)
class Goal:
    what: str
    figure: float | None
    """None where the run that should have given it failed."""
    limit: float
    unit: str = ""
    digits: int = 2
    at_least: bool = False

    @property
    def met(self):
        return self.figure is not None and self._allows(self.figure)

    def _allows(self, value):
        return value >= self.limit if self.at_least else value <= self.limit

    def row(self):
        digits = self.digits
        while not self.met and self.figure is not None and self._allows(round(self.figure, digits)):
            digits += 1  # A miss must not be rounded into its target.
        figure = "failed" if self.figure is None else f"{self.figure:,.{digits}f} {self.unit}".strip()
        limit = f"at {'least' if self.at_least else 'most'} {self.limit:,} {self.unit}".strip()
        return self.what, figure, limit, "met" if self.met else "**missed**"


def table(columns, rows):
    def line(cells):
        return "| " + " | ".join("" if c is None else str(c).strip().replace("|", "\\|") for c in cells) + " |"

    padded = ([*row, *[None] * (len(columns) - len(row))] for row in rows)
    return "\n".join([line(columns), "|" + "---|" * len(columns), *map(line, padded)])


def goal_table(goals):
    return table(("Target", "Measured", "Required", "Verdict"), [goal.row() for goal in goals])


def figure(record, *keys, per=1):
    """`record[key][key]... / per`, or None where a failed run left it out."""
    for key in keys:
        record = (record or {}).get(key)
    return None if record is None else record / per


def ratio(record, base, *keys):
    """One figure of two runs, the first over the second."""
    divisor = figure(base, *keys)
    return divisor and figure(record, *keys, per=divisor)


def loss(reference, record, metric="map"):
    score = figure(record, "scores", metric)
    return None if score is None or not reference else round(reference[metric] - score, 3)


def number(value, digits=2):
    return None if value is None else f"{value:,.{digits}f}"


def cycles(npu):
    return number(figure(npu, "cycles", per=1e6))


def kib(npu, key):
    return number(figure(npu, key, per=1024), 0)


COST_COLUMNS = "Wall s", "CPU s", "Peak MiB", "Load"


def cost_cells(cost):
    return number(cost["wall"]), number(cost["cpu"]), number(cost["peak_bytes"] / 2**20, 0), cost["load"]
