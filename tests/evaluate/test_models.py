"""`evaluate_model` and `run_model` on each kind of file."""

import importlib.util
import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from PIL import Image

from edgeport.api import evaluate_model, run_model
from edgeport.errors import BadSamples, UsageError
from edgeport.graph import write_tflite
from edgeport.hardware import find_target
from edgeport.manifest import ModelMetadata
from edgeport.npu import compile_graph
from edgeport.options import Options, PreprocessingOptions
from edgeport.quantize import Recipe, quantize
from edgeport.rewrites import build_in_preprocessing, lower
from edgeport.samples import calibration
from edgeport.stages.predictor import load_predictor
from tests.evaluate.harness import DEMO, DEMO_DATA, ROOT, dense

PICTURE = DEMO_DATA / "images" / "000.jpg"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """The demo's int8 and compiled files."""
    folder, target = tmp_path_factory.mktemp("converted"), find_target("ethos-u55-128")
    model = load_predictor(DEMO, Options(), "fast")
    found = calibration(DEMO_DATA, "shapes", model.graph, {}, PreprocessingOptions(), model.head.family, limit=16)
    graph = lower(build_in_preprocessing(model.graph, found.preprocessing), target)
    graph = quantize(graph, found.inputs(graph), Recipe.of("fast"))
    graph.metadata = ModelMetadata(replace(found.preprocessing, built_in=True), model.head.to_json()).to_metadata()
    (folder / "int8.tflite").write_bytes(write_tflite(graph))
    (folder / "vela.tflite").write_bytes(compile_graph(graph, target).model)
    return folder / "int8.tflite", folder / "vela.tflite"


def test_the_demo_detects_shapes_that_it_never_saw(tmp_path):
    spec = importlib.util.spec_from_file_location("shapes_pictures", ROOT / "models" / "shapes_pictures.py")
    spec.loader.exec_module(drawing := importlib.util.module_from_spec(spec))
    drawing.write_samples(tmp_path, count=40, seed=2024)
    assert evaluate_model(DEMO, tmp_path).metrics["map50"] > 95 and DEMO.stat().st_size < 1_500_000


def test_int8_beside_float(converted):
    record = json.loads(json.dumps(evaluate_model(converted[0], DEMO_DATA, float_model=DEMO, limit=24).to_json()))
    assert record["samples"] == 24 and record["map50"] > 90 and abs(record["map"] - record["float"]["map"]) < 4
    assert [row["name"] for row in record["classes"]] == ["circle", "square", "triangle", "star"]
    for row, source in zip(record["classes"], record["float"]["classes"], strict=True):
        assert row["difference"] == pytest.approx(row["score"] - source["score"], abs=0.002)


def test_the_compiled_file_scores_as_the_int8_file(converted):
    int8, vela = (evaluate_model(path, DEMO_DATA, limit=4, kernels="reference").metrics for path in converted)
    assert int8 == vela and vela["map50"] > 90


def test_a_wrong_scale_is_pointed_out():
    codes = [
        finding.code for finding in evaluate_model(DEMO, DEMO_DATA, limit=20, std=0.229, force_scaling=True).findings
    ]
    assert codes == ["suspect-preprocessing", "no-better-than-chance"]


def test_another_input_size():
    assert evaluate_model(DEMO, DEMO_DATA, limit=12, input_size="96x160").metrics["map50"] > 85
    result = run_model(DEMO, PICTURE, input_size=96)
    assert result.outputs[0].shape[1:3] == (12, 12) and result.findings[0].code == "raw-outputs"


def test_a_source_runs_in_its_own_runtime(tmp_path):
    values = np.random.default_rng(0).normal(size=(1, 3, 128, 128)).astype(np.float32)
    np.save(tmp_path / "x.npy", values)
    run_model(DEMO, tmp_path / "x.npy", tmp_path)
    expected = onnxruntime.InferenceSession(DEMO).run(None, {"images": values})[0]
    np.testing.assert_allclose(
        np.load(tmp_path / "outputs.npz")["output_0"], expected, rtol=1e-3, atol=1e-3, strict=True
    )


@pytest.mark.parametrize("form", ["stored", "pixels", "source values", "picture"])
def test_int8_and_compiled_files_give_litert_s_bytes(converted, tmp_path, form):
    picture = Image.open(PICTURE).resize((128, 128))
    pixels = np.asarray(picture)[None]
    stored = (pixels.astype(int) - 128).astype(np.int8)
    arrays = {"stored": stored, "pixels": pixels, "source values": pixels.transpose(0, 3, 1, 2) / np.float32(255)}
    path = tmp_path / ("x.npy" if form in arrays else "x.png")
    np.save(path, arrays[form]) if form in arrays else picture.save(path)
    litert = Interpreter(str(converted[0]), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    litert.set_tensor(litert.get_input_details()[0]["index"], stored)
    litert.invoke()
    for model in converted:
        run_model(model, path, tmp_path / "out")
        written = np.load(tmp_path / "out" / "outputs.npz")
        for index, details in enumerate(litert.get_output_details()):
            np.testing.assert_array_equal(written[f"output_{index}"], litert.get_tensor(details["index"]), strict=True)


def test_a_folder_gets_detections_and_pictures(converted, tmp_path):
    (tmp_path / "b").mkdir()
    for name in ("a.JPG", "a.png", "b/a.png"):
        Image.open(PICTURE).save(tmp_path / name)
    (tmp_path / "broken.jpg").write_text("")
    first = [file.read_bytes() for file in run_model(converted[0], tmp_path, tmp_path).files]
    result = run_model(converted[0], tmp_path, tmp_path)
    assert [file.read_bytes() for file in result.files] == first
    names = ["outputs.npz", "detections.json", "a.JPG_annotated.jpg", "a.png_annotated.jpg", "b/a_annotated.jpg"]
    assert result.files == [tmp_path / name for name in names]
    assert len(result.outputs[0]) == 3 and result.findings[0].code == "skipped-samples"

    detections = json.loads((tmp_path / "detections.json").read_text())[1]["detections"]
    labels = np.loadtxt(DEMO_DATA / "labels" / "000.txt", ndmin=2)
    assert len(detections) == len(labels)
    drawn, plain = Image.open(result.files[3]), Image.open(PICTURE)
    changed = np.abs(np.asarray(drawn.resize(plain.size), int) - plain).max(axis=2)
    for kind, *box in labels:
        corners = np.r_[box[:2] - np.divide(box[2:], 2), box[:2] + np.divide(box[2:], 2)] * (plain.size * 2)
        (match,) = (one for one in detections if np.abs(one["box"] - corners).max() < 5)
        left, top, _, bottom = map(int, match["box"])
        assert match["class"] == kind and np.median(changed[top:bottom, max(left - 1, 0) : left + 2].max(axis=1)) > 20


def test_names_from_a_file(tmp_path):
    (tmp_path / "net.tflite").write_bytes(write_tflite(dense(np.eye(2), "SOFTMAX")))
    (tmp_path / "names.txt").write_bytes("\ufeffoui\r\nnon é\r\n".encode())
    np.save(tmp_path / "x.npy", [[0.0, 3], [3, 0]])
    result = run_model(tmp_path / "net.tflite", tmp_path / "x.npy", names=tmp_path / "names.txt")
    assert [found[0].name for found in result.found] == ["non é", "oui"] and result.files == []
    with pytest.raises(UsageError, match="names 2 classes, and the model has 4"):
        run_model(DEMO, PICTURE, names=tmp_path / "names.txt")


def test_real_values_that_an_int8_input_cannot_hold_are_doubted(tmp_path):
    (tmp_path / "net.tflite").write_bytes(write_tflite(quantize(dense(np.eye(2)), [[np.float32([[0, 1]])]])))
    np.save(tmp_path / "x.npy", np.uint8([[255, 30]]))
    assert run_model(tmp_path / "net.tflite", tmp_path / "x.npy").findings[0].code == "clipped-samples"


def test_mistakes_are_explained(converted, tmp_path):
    np.savez(tmp_path / "outputs.npz", x=np.ones((1, 64, 64, 3)))
    with pytest.raises(UsageError, match="overwrite the input"):
        run_model(converted[0], tmp_path / "outputs.npz", tmp_path)
    with pytest.raises(BadSamples, match="has shape"):
        run_model(converted[0], tmp_path / "outputs.npz")
    with pytest.raises(UsageError, match="built in"):
        run_model(converted[0], PICTURE, std=255)
    with pytest.raises(UsageError, match="run as it is"):
        run_model(converted[0], PICTURE, input_size=96)


def test_options_take_values_or_their_flags_text():
    text = Options.parse(
        "eval",
        {
            "input_size": "96X128",
            "input_shape": ["a:0=1x16"],
            "fix_input": ["b=0.5"],
            "mean": "[1, 2,3]",
            "std": "255",
            "cut_at": ["t"],
        },
    )
    plain = Options.parse(
        "eval",
        {
            "input_size": (96, 128),
            "input_shape": {"a:0": (1, 16)},
            "fix_input": {"b": 0.5},
            "mean": (1, 2, 3),
            "std": 255,
            "cut_at": "t",
        },
    )
    assert text == plain and plain.input_size == (96, 128) and plain.std == (255,)


@pytest.mark.parametrize(
    "given", [{"input_size": "big"}, {"input_size": 0}, {"input_size": "1x2x3"}, {"mean": ""}, {"fix_input": ["b"]}]
)
def test_senseless_options_name_their_flag(given):
    with pytest.raises(UsageError, match="--" + next(iter(given)).replace("_", "-")):
        Options.parse("eval", given)


@pytest.mark.parametrize(
    ("model", "data", "top1"),
    [("pretrainedResnet_float", "cifar10", 86.8), ("kws_ref_model_int8", "kws", 89.8)],
)
def test_published_classifiers(shared, model, data, top1):
    scores = evaluate_model(shared(f"models/tflite/{model}.tflite"), shared(f"data/{data}/val.npz"))
    assert scores.headline == pytest.approx(top1, abs=0.3)
