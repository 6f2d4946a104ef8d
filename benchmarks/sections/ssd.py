"""`python -m benchmarks.ssd`, which builds three SSDs with seeded weights and their usual post-processing, and
converts each for `ethos-u65-512` on generated pictures. `convert` fails unless the cut float graph and its decoding
equal the source. The weights are not trained, so this says nothing of accuracy.
"""

from functools import partial

from benchmarks import ssd
from benchmarks.measure import cached, code_digest, each
from benchmarks.pages import NOT_RUN, Goal, measured, table
from benchmarks.ssd import COLUMNS

TITLE = "Large SSDs"
RUNS = ("ssd_resnet34", 2), ("ssd_inception_v2", 8), ("ssd_resnet18", 8)


def measure():
    return each({f"{name}, {samples} samples": partial(_row, name, samples) for name, samples in RUNS})


def _row(name, samples):
    def make(folder):
        return dict(zip(COLUMNS, ssd.measure(name, samples, [], folder), strict=True))

    return cached(name, (code_digest(), samples), make)[0]


def goals(figures):
    rows = measured(figures).values()
    on_cpu = {row["Model"]: row["CPU operators"] for row in rows}
    found = [Goal(f"{name}: CPU operators", count, 0, digits=0) for name, count in on_cpu.items()]
    if peaks := [float(row["Peak GiB"]) for row in rows if row["Model"] == "ssd_resnet34"]:
        found.append(Goal("ssd_resnet34: peak memory", max(peaks), 6, "GiB"))
    return found


def page(rows):
    return table(COLUMNS, [row.values() if row else (name, NOT_RUN) for name, row in rows.items()])
