"""`python -m benchmarks.ssd`, which builds three SSDs with seeded weights and their usual post-processing, and
converts each for `ethos-u65-512` on generated pictures. `convert` fails unless the cut float graph and its decoding
equal the source. The weights are not trained, so this says nothing of accuracy. Memory counts as unchanged within 5%.
"""

from benchmarks import ssd
from benchmarks.measure import cached, code_digest
from benchmarks.pages import Goal, table
from benchmarks.ssd import COLUMNS

TITLE = "Large SSDs"
RUNS = ("ssd_resnet18", 8), ("ssd_inception_v2", 8), ("ssd_resnet34", 2), ("ssd_resnet34", 8)


def measure():
    return [_row(name, samples) for name, samples in RUNS]


def _row(name, samples):
    return cached(
        name,
        (code_digest(), samples),
        lambda folder: dict(zip(COLUMNS, ssd.measure(name, samples, [], folder), strict=True)),
    )[0]


def goals(rows):
    *_, few, many = (float(row["Peak GiB"]) for row in rows)
    on_cpu = {row["Model"]: row["CPU operators"] for row in rows}
    return [
        *(Goal(f"{name}: CPU operators", count, 0, digits=0) for name, count in on_cpu.items()),
        Goal("ssd_resnet34: peak memory", max(few, many), 6, "GiB"),
        Goal("ssd_resnet34, four times the samples: memory", many / few, 1.05, "times"),
    ]


def page(rows):
    return table(COLUMNS, [row.values() for row in rows])
