"""Convert three large SSDs, post-processing and all, and measure what it takes.

    python -m benchmarks.ssd [MODEL...] [--samples N...] [--no-verify]

Their weights are seeded, not trained, so this says nothing of accuracy. Peak memory needs a Unix.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from PIL import Image

from benchmarks.ssd_models import MODELS
from edgeport.samples.synthetic import generated_picture

TARGET = "ethos-u65-512"
COLUMNS = "Model", "Anchors", "CPU operators", "M cycles", "Flash MiB", "Samples", "CPU s", "Peak GiB"


def measure(name, samples, options, folder):
    """A row of `COLUMNS`. `convert` fails unless the cut float graph and its decoding equal the source."""
    onnx.save(MODELS[name](), folder / f"{name}.onnx")
    (folder / "calib").mkdir()
    for seed in range(samples):
        Image.fromarray(generated_picture(seed, 300)).save(folder / "calib" / f"{seed}.png")
    command = [sys.executable, "-m", "edgeport", "convert", f"{name}.onnx", "--calib", "calib", "--target", TARGET]
    with subprocess.Popen([*command, *options], cwd=folder, stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{name} did not convert.")
    record = json.loads((folder / "output" / f"{name}.json").read_text(encoding="utf-8"))
    if not record["head"] or record["head"]["family"] != "ssd":
        raise RuntimeError(f"The head of {name} was not recognised.")
    npu, peak = record["npu"], usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    anchors = sum(level["anchors"] * level["grid"][0] * level["grid"][1] for level in record["head"]["levels"])
    sizes = f"{npu['cycles'] / 1e6:.1f}", f"{npu['flash_bytes'] / 2**20:.1f}"
    return name, anchors, npu["cpu_ops"], *sizes, samples, round(usage.ru_utime + usage.ru_stime), f"{peak / 2**30:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"{', '.join(MODELS)}; all by default")
    parser.add_argument("--samples", type=int, nargs="+", default=[8], help="give two counts to compare memory")
    parser.add_argument("--no-verify", action="store_true", help="do not simulate the compiled model")
    arguments = parser.parse_args()
    options = ["--no-verify"] if arguments.no_verify else []
    if unknown := [name for name in arguments.models if name not in MODELS]:
        parser.error(f"there is no model {unknown[0]}")
    for row in (COLUMNS, ["---"] * len(COLUMNS)):
        print("|", " | ".join(row), "|")
    for name in arguments.models or MODELS:
        for samples in arguments.samples:
            with tempfile.TemporaryDirectory() as folder:
                print("|", " | ".join(map(str, measure(name, samples, options, Path(folder)))), "|", flush=True)


if __name__ == "__main__":
    main()
