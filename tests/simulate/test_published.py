"""Files and answers that come from outside this project."""

import numpy as np
import pytest
from PIL import Image

from edgeport.graph.read import load_tflite
from edgeport.hardware import find_target
from edgeport.importers.onnx import import_onnx
from edgeport.npu import compile_graph
from edgeport.options import ImportOptions
from edgeport.quantize import Recipe, quantize
from edgeport.runtime import Runner
from edgeport.simulate import Simulator, verify
from edgeport.stages.cut import cut_network
from tests.simulate.harness import compiled, noise


def test_arms_vectors_give_their_expected_bytes(shared):
    wrong, folders = [], sorted(shared("npu_vectors").iterdir())
    for folder in folders:
        [output] = Simulator(load_tflite(folder / "model_vela.tflite"))(np.fromfile(folder / "input.bin", np.int8))
        if output.tobytes() != (folder / "expected.bin").read_bytes():
            wrong.append(folder.name)
    assert len(folders) >= 11
    assert wrong == []


@pytest.mark.parametrize(
    ("source", "vela"),
    [
        ("yolo/himax_yolov8n_192_int8", "yolo/himax_yolov8n_192_vela"),
        ("tflite/person_detect", "tflite/person_detect_vela"),
    ],
)
def test_files_from_older_velas_equal_their_sources(shared, source, vela):
    graph = load_tflite(shared(f"models/{source}.tflite"))
    assert verify(graph, load_tflite(shared(f"models/{vela}.tflite")), noise(graph, 4)).status == "bit-exact"


@pytest.mark.parametrize(
    ("name", "target"), [("trained_lstm_int8", "u55-64"), ("coco_ssd_mobilenet_v1_quant_postprocess", "u65-512")]
)
def test_state_tensors_and_outputs_that_size_themselves(shared, name, target):
    graph = load_tflite(shared(f"models/tflite/{name}.tflite"))
    assert verify(graph, compiled(graph, target, cpu_ops=None), noise(graph, 2)).status in ("bit-exact", "close")


@pytest.fixture(scope="module")
def yolo(shared):
    network = cut_network(import_onnx(shared("models/yolo/yolov8n_192.onnx"), ImportOptions()))
    paths = sorted(shared("data/coco/calib").rglob("*.jpg"))[:2]
    images = [np.asarray(Image.open(path).convert("RGB").resize((192, 192)), np.float32)[None] / 255 for path in paths]
    graph = quantize(network.graph, [[image] for image in images], Recipe.of("fast"))
    image = graph.inputs[0].stored(images[0])
    return graph, image, Runner(graph, kernels="reference")(image)


@pytest.mark.parametrize(("target", "optimise"), [("u55-128", "size"), ("u65-256", "speed"), ("u85-256", "speed")])
def test_fused_yolov8n_is_bit_exact(yolo, target, optimise):
    graph, image, expected = yolo
    result = compile_graph(graph, find_target(f"ethos-{target}"), optimise=optimise)
    assert len(result.fused) >= 57
    assert [output.tobytes() for output in Simulator(result.graph)(image)] == [each.tobytes() for each in expected]
