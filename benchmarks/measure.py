"""What every section measures with: timed commands, conversions, Vela and scores, all behind one cache."""

import functools
import hashlib
import json
import math
import multiprocessing
import re
import shutil
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from filelock import FileLock

import edgeport
from edgeport.graph.read import load_tflite
from edgeport.hardware import find_target
from edgeport.npu import compile_graph

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
SHARED = ROOT.parent / "shared"
CACHE = ROOT / "build" / "bench"
YOLO = SHARED / "models" / "yolo"
CALIB, VAL = SHARED / "data" / "coco" / "calib", SHARED / "data" / "coco" / "val"
U55, U65, U85 = "ethos-u55-128", "ethos-u65-256", "ethos-u85-256"
EDGEPORT = sys.executable, "-m", "edgeport"
WORKERS = 2


class Skip(Exception):
    """Something that the measurement needs is absent."""


class Limit:
    """After `deadline`, by `time.monotonic`, only results that were kept are used."""

    deadline = math.inf


def each(rows):
    """Call each row's function, in `WORKERS` processes. Those that are skipped are None. Put the longest rows first."""
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(functools.partial(_in_worker, Limit.deadline), rows.values())
        return dict(zip(rows, results, strict=True))


def _in_worker(deadline, make):
    Limit.deadline = deadline
    return unless_skipped(make)


def unless_skipped(make, *arguments, **options):
    try:
        return make(*arguments, **options)
    except Skip as reason:
        print(f"  skipped: {reason}", file=sys.stderr)


def require_shared():
    if not SHARED.is_dir():
        raise Skip("the real models and images are not in ../shared")


def digest(*parts):
    """A short hash, which does not depend on where the checkout is."""

    def encoded(part):
        return part if isinstance(part, bytes) else str(part).replace(f"{ROOT}/", "").replace(f"{SHARED}/", "").encode()

    return hashlib.sha256(b"\0".join(map(encoded, parts))).hexdigest()[:12]


@functools.cache
def code_digest():
    """Part of the key of whatever edgeport makes, so that a change to its code is measured again."""
    files = sorted(Path(edgeport.__file__).parent.rglob("*"))
    return digest(*(file.read_bytes() for file in files if file.is_file() and file.suffix != ".pyc"))


def cached(name, key, make):
    """`make(folder)`'s figures and the folder that holds its files, made once for each key."""
    folder = CACHE / f"{name}-{digest(*key)}"
    result = folder / "figures.json"
    with FileLock(CACHE / "locks" / folder.name):
        if not result.exists():
            if time.monotonic() > Limit.deadline:
                raise Skip("the time limit had passed")
            print(f"  {name}", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            result.write_text(json.dumps(make(folder)))
    return json.loads(result.read_text()), folder


def timed(command, folder, stdout="log.txt"):
    """Exit status, wall and CPU seconds, the largest process's peak memory, and the load average at the end."""
    cost = folder / "cost.json"
    with (folder / "log.txt").open("ab") as log, (folder / stdout).open("ab") as output:
        arguments = [sys.executable, "-S", HERE / "timed.py", cost, *map(str, command)]
        subprocess.run(arguments, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=log, check=True)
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
        return kept | {
            "cost": cost,
            "family": record["head"] and record["head"]["family"],
            "input_shape": record["inputs"][0]["shape"],
            "frame_ms": record["frame"] and record["frame"]["total_ms"],
            "findings": sorted({finding["code"] for finding in record["findings"]}),
        }

    figures, folder = cached(f"ours-{model.stem}", (code_digest(), verb, model, *options), make)
    return figures, folder / "model_int8.tflite"


def vela(file, target):
    """Plain Vela's estimates for an int8 file."""

    def make(_):
        chosen = find_target(target)
        return compile_graph(load_tflite(file), chosen, fuse=False, repair=False).summary(chosen)

    return cached("vela", (file.read_bytes(), target), make)[0]


def score(model, data=VAL, **options):
    """`edgeport eval`'s metrics. The same bytes are scored once, whichever run made them."""
    key = model.read_bytes(), data, options
    return cached(f"score-{model.stem}", key, lambda _: metrics(edgeport.eval(model, data, **options)))[0]


def metrics(scores):
    return {name: round(value, 3) for name, value in scores.metrics.items()} | {"samples": scores.samples}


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
