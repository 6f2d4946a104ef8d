"""What every section measures with: timed commands, conversions, Vela and scores, all behind one cache."""

import functools
import hashlib
import json
import math
import re
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import edgeport
from edgeport.graph.read import load_tflite
from edgeport.hardware import find_target
from edgeport.npu import compile_graph

HERE = Path(__file__).resolve().parent
SHARED = HERE.parent.parent / "shared"
CACHE = HERE.parent / "build" / "bench"
YOLO = SHARED / "models" / "yolo"
CALIB, VAL = SHARED / "data" / "coco" / "calib", SHARED / "data" / "coco" / "val"
U55, U65, U85 = "ethos-u55-128", "ethos-u65-256", "ethos-u85-256"
EDGEPORT = sys.executable, "-m", "edgeport"


class Skip(Exception):
    """Something that the measurement needs is absent."""


class Limit:
    """After `deadline`, by `time.monotonic`, only results that were kept are used."""

    deadline = math.inf


def each(rows):
    """Call each row's function. Those that are skipped are None."""

    def attempt(make):
        try:
            return make()
        except Skip as reason:
            print(f"  skipped: {reason}", file=sys.stderr)

    return {name: attempt(make) for name, make in rows.items()}


def require_shared():
    if not SHARED.is_dir():
        raise Skip("the real models and images are not in ../shared")


def digest(*parts):
    return hashlib.sha256(b"\0".join(p if isinstance(p, bytes) else str(p).encode() for p in parts)).hexdigest()[:12]


@functools.cache
def code_digest():
    """Part of the key of whatever edgeport makes, so that a change to its code is measured again."""
    files = sorted(Path(edgeport.__file__).parent.rglob("*"))
    return digest(*(file.read_bytes() for file in files if file.is_file() and file.suffix != ".pyc"))


def cached(name, key, make):
    """`make(folder)`'s figures and the folder that holds its files, made once for each key."""
    folder = CACHE / f"{name}-{digest(*key)}"
    result = folder / "figures.json"
    if not result.exists():
        if time.monotonic() > Limit.deadline:
            raise Skip("the time limit had passed")
        print(f"  {name}", file=sys.stderr, flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        result.write_text(json.dumps(make(folder)))
    return json.loads(result.read_text()), folder


def timed(command, folder):
    """Exit status, wall and CPU seconds, the largest process's peak memory, and the load average at the end."""
    log, cost = folder / "log.txt", folder / "cost.json"
    with log.open("ab") as output:
        arguments = [sys.executable, "-S", HERE / "timed.py", cost, *map(str, command)]
        subprocess.run(arguments, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=True)
    return json.loads(cost.read_text())


def in_sequence(*costs):
    """The cost of several commands, one after the other."""
    sums = {key: round(sum(cost[key] for cost in costs), 3) for key in ("wall", "cpu")}
    return costs[-1] | sums | {key: max(cost[key] for cost in costs) for key in ("peak_bytes", "load")}


def complaint(folder):
    """The last line about an error in a failed command's log."""
    text = re.sub(r"\x1b\[[\d;]*\w", "", (folder / "log.txt").read_text(errors="replace"))
    lines = re.findall(r"^(?:\S+(?:Error|Exception):|error\b).*", text, re.MULTILINE) or text.splitlines() or [""]
    return shortened(lines[-1])


def shortened(message):
    """A tool's message for a report: brief, and without this machine's folders."""
    return textwrap.shorten(re.sub(r"(?<![\w.])/\S*/", "", message), 160, placeholder=" ...")


def ours(model, *options, verb="convert"):
    """The figures of `edgeport convert`, and its int8 file. A failure has `error` in place of `npu`."""

    def make(folder):
        cost = timed([*EDGEPORT, verb, model, *options, "--name", "model", "-o", "."], folder)
        if cost["status"]:
            return {"cost": cost, "error": complaint(folder)}
        record = json.loads((folder / "model.json").read_text(encoding="utf-8"))
        kept = {key: record[key] for key in ("npu", "agreement", "verification")}
        return kept | {"cost": cost, "family": record["head"] and record["head"]["family"]}

    figures, folder = cached(f"ours-{model.stem}", (code_digest(), verb, model, *options), make)
    return figures, folder / "model_int8.tflite"


def vela(file, target, fuse=False):
    """Vela's estimates for an int8 file: plain Vela's, unless edgeport is to `fuse` its tables."""

    def make(_):
        chosen = find_target(target)
        return compile_graph(load_tflite(file), chosen, fuse=fuse, repair=fuse).summary(chosen)

    return cached("vela", (file.read_bytes(), target, fuse and code_digest()), make)[0]


def score(model, data=VAL, **options):
    """`edgeport eval`'s metrics. The same bytes are scored once, whichever run made them."""

    def make(_):
        scores = edgeport.eval(model, data, **options)
        return {name: round(value, 3) for name, value in scores.metrics.items()} | {"samples": scores.samples}

    return cached(f"score-{model.stem}", (model.read_bytes(), data, options), make)[0]


def scored(model, *options, data=VAL):
    """The figures of a conversion, with the `scores` of its int8 file."""
    figures, file = ours(model, *options)
    return figures if "error" in figures else figures | {"scores": score(file, data)}


def some_pictures(count):
    """A folder with the first calibration pictures, and validation pictures after those if there are too few."""

    def make(folder):
        files = [file for images in (CALIB, VAL) for file in sorted((images / "images").iterdir())]
        for file in files[:count]:
            shutil.copy(file, folder)

    return cached("pictures", (count,), make)[1]
