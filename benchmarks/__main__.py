"""Measure edgeport beside the stock route and ExecuTorch, and write reports/."""

import argparse
import inspect
import json
import math
import os
import platform
import re
import shutil
import subprocess
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from importlib import import_module, metadata
from pathlib import Path

import edgeport
from benchmarks.measure import CACHE, HERE, Limit, Skip
from benchmarks.pages import Goal, goal_table, table

SECTIONS = {
    name: import_module(f"benchmarks.sections.{name}")
    for name in ("yolo", "cycles", "frames", "flash", "detectors", "models", "speed", "firmware", "techniques", "ssd")
}
TIMED = "yolo", "speed"
"""These run first, with no other section beside them."""
REPORTS = HERE.parent / "reports"
INTRODUCTION = """# Benchmarks

`make bench` measures edgeport beside the stock route and ExecuTorch, and writes this folder;
`make bench BENCH="yolo flash"` runs some sections only. Each page has a JSON file of its raw figures. Cycles and SRAM
are Vela's estimates, and count no CPU operator. Nothing here was measured on a board.

The real models and images are read from `../shared`, since their licences keep them out of this repository. The stock
route needs TensorFlow, and onnx2tf on PATH: `uv tool install --python 3.12 'onnx2tf[tensorflow]'`. ExecuTorch and
PyTorch are installed with pip, into an environment under `build/bench/`. Whatever lacks one of these is skipped, with
the reason.

Results are kept in `build/bench/`. edgeport's conversions are run again when its code changes; the peers' results, and
the score of a file whose bytes are the same, are not. `BENCH=--afresh` measures everything again, which takes about
an hour and a quarter on two cores. With `--minutes N`, rows that are not begun by then read "not run", and a later run
goes on from there."""


def environment():
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    git = ["git", "-C", Path(edgeport.__file__).parent, "rev-parse", "--short", "HEAD"]
    commit = shutil.which("git") and subprocess.run(git, capture_output=True, text=True).stdout.strip()
    packages = "ethos-u-vela", "ai-edge-litert", "onnxruntime", "tensorflow"
    return {
        "hardware": f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {platform.system()}",
        "versions": {"edgeport": commit or metadata.version("edgeport"), "Python": platform.python_version()}
        | {name: found.version for name in packages for found in metadata.distributions(name=name)},
    }


def write_section(name, figures):
    section, where = SECTIONS[name], environment()
    versions = ", ".join(f"{package} {version}" for package, version in where["versions"].items())
    goals = section.goals(figures)
    parts = [
        f"# {section.TITLE}",
        section.page(figures),
        *(["## Targets", goal_table(goals)] if goals else []),
        "## Method",
        inspect.getdoc(section),
        f"`make bench BENCH={name}` on {where['hardware']}; {versions}. Raw figures: [{name}.json]({name}.json).",
    ]
    write(f"{name}.md", "\n\n".join(parts))
    for file, text in (section.files(figures) if hasattr(section, "files") else {}).items():
        write(file, text)
    write(f"{name}.json", json.dumps(where | {"figures": figures, "goals": list(map(asdict, goals))}, indent=1))


def write_index():
    pages, missed = [], []
    for name, section in SECTIONS.items():
        if not (REPORTS / f"{name}.json").exists():
            pages.append((section.TITLE, "not run"))
            continue
        record = json.loads((REPORTS / f"{name}.json").read_text(encoding="utf-8"))
        goals = [Goal(**goal) for goal in record.get("goals", [])]
        missed += [goal for goal in goals if not goal.met]
        pages.append(
            (f"[{section.TITLE}]({name}.md)", f"{sum(g.met for g in goals)} of {len(goals)}" if goals else None)
        )
    misses = ["## Missed targets", goal_table(missed)] if missed else []
    write("README.md", "\n\n".join([INTRODUCTION, table(("Page", "Targets met"), pages), *misses]))


def write(name, text):
    REPORTS.mkdir(exist_ok=True)
    (REPORTS / name).write_text(text + "\n", encoding="utf-8")


def run_section(name):
    """Whether it ran without an error. After one, the other sections are still worth their time."""
    start = time.monotonic()
    try:
        figures = SECTIONS[name].measure()
        write_section(name, figures)
    except Skip as reason:
        print(f"{name}: skipped, since {reason}. Its page stays as it was.", flush=True)
        return True
    except Exception:
        traceback.print_exc()
        return False
    missed = ["  missed: {}: {}, against {}".format(*g.row()) for g in SECTIONS[name].goals(figures) if not g.met]
    print(f"{name}: done in {time.monotonic() - start:.0f} s", *missed, sep="\n", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; all by default")
    parser.add_argument("--afresh", action="store_true", help="first forget every result that was kept")
    parser.add_argument("--minutes", type=float, default=math.inf, help='rows not begun by then read "not run"')
    arguments = parser.parse_args()
    Limit.deadline = time.monotonic() + 60 * arguments.minutes
    if unknown := [name for name in arguments.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]}")
    if arguments.afresh:
        shutil.rmtree(CACHE, ignore_errors=True)
    names = arguments.sections or SECTIONS
    succeeded = {name: run_section(name) for name in names if name in TIMED}
    with ThreadPoolExecutor(2) as pool:  # One section's rows fill the core that another's longest row leaves idle.
        untimed = [name for name in names if name not in TIMED]
        succeeded |= zip(untimed, pool.map(run_section, untimed), strict=True)
    write_index()
    if failed := [name for name in names if not succeeded[name]]:
        raise SystemExit(f"These sections failed, and their pages stay as they were: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
