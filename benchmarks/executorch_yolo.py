"""YOLOv8n through ExecuTorch's Arm back end, in an environment of its own."""

import json
import sys
from importlib import metadata

import numpy as np

from benchmarks.cases import pixels
from benchmarks.measure import CALIB, HERE, VAL, Skip, cached, complaint, metrics, timed
from edgeport.evaluate.scoring import score_model
from edgeport.hardware import find_target
from edgeport.manifest import Preprocessing
from edgeport.options import Options
from edgeport.progress import silent
from edgeport.stages.predictor import load_predictor

RELEASE = "1.5.1"
# Its `ethos-u` extra would pin an older Vela than the other routes get.
REQUIREMENTS = (
    "torch==2.13.0",
    f"executorch=={RELEASE}",
    "tosa-tools==2026.5.0",
    f"ethos-u-vela=={metadata.version('ethos-u-vela')}",
    "onnx",
)


def python():
    """The interpreter of an environment with ExecuTorch, which is made on first use."""

    def make(folder):
        install = folder / "bin" / "python", "-m", "pip", "install", *REQUIREMENTS
        for command in ((sys.executable, "-m", "venv", "."), install):
            if timed(command, folder)["status"]:
                raise Skip(f"ExecuTorch could not be installed: {complaint(folder)}")

    return cached("executorch-environment", REQUIREMENTS, make)[1] / "bin" / "python"


def convert(model, size, npus):
    """`scores`, Vela's estimates under each NPU's name, and the `cost` of converting for the first; or an `error`."""

    def make(folder):
        interpreter, settings = python(), []
        for name, source in (("calib", CALIB), ("val", VAL)):
            np.save(folder / f"{name}.npy", pixels(source, (size, size, 3), Preprocessing(resize="letterbox")))
        for target in map(find_target, npus):
            (folder / f"{target.name}.ini").write_text(target.vela_config, encoding="utf-8")
            settings.append(f"{target.name}:{target.system_config}:{target.memory_mode}")
        if timed([interpreter, HERE / "executorch_int8.py", model, *settings], folder)["status"]:
            return {"error": complaint(folder)}
        figures = json.loads((folder / "result.json").read_text()) | {"scores": _score(model, folder)}
        for large in folder.glob("*.npy"):
            large.unlink()
        return figures

    return cached(f"executorch-{model.stem}", (model.read_bytes(), npus, REQUIREMENTS), make)[0]


def _score(model, folder):
    """`edgeport eval`'s decoding and scoring of the source, with PyTorch's outputs in place of the source's own."""
    predictor = load_predictor(model, Options(), "fast")
    numbers = {picture.tobytes(): number for number, picture in enumerate(np.load(folder / "val.npy"))}
    by_shape = {values.shape[1:]: values for values in (np.load(file, "r") for file in folder.glob("output*.npy"))}

    def replay(sample, _):
        return [np.array(by_shape[tensor.shape][numbers[sample[0].tobytes()]]) for tensor in predictor.graph.outputs]

    predictor.predict = replay
    return metrics(score_model(predictor, VAL, None, silent))
