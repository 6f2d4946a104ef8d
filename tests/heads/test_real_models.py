"""Conventions that a graph does not hold, against exports or runtimes that do."""

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from edgeport.graph.read import load_tflite
from edgeport.heads import recognise_outputs
from edgeport.importers import load
from edgeport.options import ImportOptions
from edgeport.runtime import Runner
from edgeport.stages.cut import cut_network


@pytest.mark.parametrize(
    ("undecoded", "decoded"),
    [
        ("onnx/version-RFB-320_without_postprocessing.onnx", "onnx/version-RFB-320.onnx"),
        ("tflite/face_detection_front_fp16.tflite", "onnx/blazeface_front_e2e.onnx"),
    ],
)
def test_assumed_priors_are_those_of_the_export_that_has_them(shared, undecoded, decoded):
    assumed, measured = (cut_network(load(shared(f"models/{name}"))) for name in (undecoded, decoded))
    assert "assumes" in assumed.findings[0].message
    assert not measured.findings
    for field in ("boxes", "scores", "extra", "levels"):
        assert getattr(assumed.head, field) == getattr(measured.head, field)


def test_yunet_finds_the_faces_that_opencv_finds(shared, tmp_path):
    cv2 = pytest.importorskip("cv2")
    path = shared("models/onnx/yunet_n_dynamic.onnx")
    network = cut_network(load(path, ImportOptions(input_size=(256, 320))))
    # OpenCV takes no open dimensions, so onnxruntime folds them away for it.
    model, options = onnx.load(path), onnxruntime.SessionOptions()
    for dimension, size in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 3, 256, 320), strict=True):
        dimension.dim_value = size
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "static.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    detector = cv2.FaceDetectorYN.create(options.optimized_model_filepath, "", (320, 256), 0.7, 0.3)
    run, faces = Runner(network.graph), 0
    for file in sorted(shared("data/coco/calib").rglob("*.jpg"))[:25]:
        image = np.ascontiguousarray(np.asarray(Image.open(file).convert("RGB").resize((320, 256)))[..., ::-1])
        found, theirs = network.head.decode(run(image[None]), (256, 320), score=0.7, iou=0.3), detector.detect(image)[1]
        if theirs is not None:
            sizes, faces = found.boxes[:, 2:] - found.boxes[:, :2], faces + 1
            ours = np.c_[found.boxes[:, :2], sizes, found.keypoints[..., :2].reshape(-1, 10), found.scores]
            np.testing.assert_allclose(ours[0], theirs[0], atol=0.01)
    assert faces >= 2


def test_an_int8_files_rounded_anchors_and_strides_come_out_exact(shared):
    path = shared("models/yolo/himax_yolov8n_192_int8.tflite")
    network = cut_network(load(path))
    assert [(level.stride, level.priors) for level in network.head.levels] == [
        ((stride, stride), ((stride / 2, stride / 2, *[stride] * 4),)) for stride in (8, 16, 32)
    ]
    assert [output.dtype for output in network.graph.outputs] == ["int8"] * 6
    compiled = load_tflite(shared("models/yolo/himax_yolov8n_192_vela.tflite"))
    outputs = [np.random.default_rng(0).random((1, 84, 756))]
    by_structure, by_shape = (recognise_outputs(graph, {}).rows(outputs) for graph in (load_tflite(path), compiled))
    np.testing.assert_allclose(by_structure.boxes, by_shape.boxes)
    np.testing.assert_allclose(by_structure.scores, by_shape.scores)
