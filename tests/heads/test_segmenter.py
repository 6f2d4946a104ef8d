"""Segmenters in each export style, against onnxruntime's own outputs."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, shape_inference
from onnxruntime.quantization import QuantFormat, quantize_static

from benchmarks.ssd_models import Net
from edgeport import rewrites
from edgeport.errors import UsageError
from edgeport.heads import arrange, head_from_json, select_classes
from edgeport.importers import load
from edgeport.options import Options
from edgeport.runtime import Runner
from edgeport.stages.cut import cut_network, name_hints, with_classes
from tests.heads.zoo import SIZE, network_of, own_outputs, picture


def segmenter(*steps, classes=5, stride=8, size=SIZE, outputs=1, **metadata):
    """Logits, and then `steps`. One such as "linear half_pixel 4" is a resize."""
    net, x, kind = Net(size), "image", TensorProto.FLOAT
    for _ in range(max(stride.bit_length() - 1, 1)):
        x = net.conv(x, 8, 3, min(stride, 2), gain=2)
    simple = {
        "skip": lambda y: net(
            "Add", y, net("Resize", net.conv(x, classes, 3, 2, relu=False), "", [1.0, 1.0, 2.0, 2.0])
        ),
        "softmax": lambda y: net("Softmax", y, axis=1),
        "log_softmax": lambda y: net("LogSoftmax", y, axis=1),
        "sigmoid": lambda y: net("Sigmoid", y),
        "relu": lambda y: net("Relu", y),
        "nhwc": lambda y: net("Transpose", y, perm=[0, 2, 3, 1]),
        "argmax": lambda y: net("ArgMax", y, axis=1, keepdims=0),
        "argmax_kept": lambda y: net("ArgMax", y, axis=1),
        "argmin": lambda y: net("ArgMin", y, axis=1),
        "positive": lambda y: net("Greater", net("Squeeze", y, [1]), 0.0),
        "byte": lambda y: net("Cast", y, to=TensorProto.UINT8),
    }
    ends = []
    for _ in range(outputs):
        y = net.conv(x, classes, relu=False)
        for step in steps:
            if step in simple:
                y = simple[step](y)
            else:
                mode, rule, factor = step.split()
                options = {"mode": mode, "coordinate_transformation_mode": rule, "nearest_mode": "floor"}
                y = net("Resize", y, "", [1.0, 1.0, float(factor), float(factor)], **options)
            kind = TensorProto.UINT8 if step == "byte" else TensorProto.INT64 if "arg" in step else kind
        ends.append(y)
    graph = net.graph({"image": TensorProto.FLOAT}, dict.fromkeys(ends, kind))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata)
    return shape_inference.infer_shapes(model)


EIGHT = "linear half_pixel 8"
STYLES = {
    "logits": ((EIGHT,), {}),
    "nhwc softmax": (("linear align_corners 8", "softmax", "nhwc"), {}),
    "log softmax": (("linear asymmetric 8", "log_softmax"), {}),
    "ultralytics": ((EIGHT, "argmax", "byte"), {}),
    "softmax first": (("softmax", EIGHT, "argmax_kept"), {}),
    "two resizes": (("linear half_pixel 2", "linear align_corners 4", "softmax", "argmax"), {}),
    "nearest": (("nearest asymmetric 8", "argmax"), {"classes": 150}),
    "u-net": ((), {"stride": 1}),
    "u-net softmax": (("softmax",), {"stride": 1, "classes": 3}),
    "auxiliary": ((EIGHT,), {"outputs": 2}),
    "threshold": ((EIGHT, "positive", "byte"), {"classes": 1}),
    "declared mask": ((EIGHT, "sigmoid"), {"classes": 1, "task": "semantic"}),
}


def classes_of(model, image):
    values = own_outputs(model, image)[0][0]
    if values.dtype.kind != "f" or len(values) == 1:
        return values.squeeze() > 0.5 if values.dtype.kind == "f" else values.squeeze()
    return values.argmax(axis=2 if values.shape[:2] == image.shape[1:3] else 0)


def class_map(graph, head, image):
    return head.decode(Runner(graph).real(image), image.shape[1:3]).class_map


@pytest.mark.parametrize("style", STYLES)
def test_the_cut_and_the_original_give_the_sources_classes(style, tmp_path):
    steps, options = STYLES[style]
    model, stride = segmenter(*steps, **options), options.get("stride", 8)
    expected, network = classes_of(model, picture()), network_of(model, tmp_path)
    assert len(np.unique(expected)) > 1
    assert [y.shape for y in network.graph.outputs] == [(1, 64 // stride, 96 // stride, options.get("classes", 5))]
    assert np.mean(class_map(network.graph, head_from_json(network.head.to_json()), picture()) != expected) < 1e-3

    whole = network_of(model, tmp_path, keep_outputs=True, keep_maps=True)
    assert [y.shape for y in whole.graph.outputs] == [y.shape for y in own_outputs(model, picture())]
    assert np.mean(class_map(*arrange(whole.graph, whole.head, "original"), picture()) != expected) < 1e-3


@pytest.mark.parametrize("style", ["logits", "two resizes", "u-net"])
@pytest.mark.parametrize("keep", [False, True])
def test_another_input_size_is_an_export_at_that_size(style, keep, tmp_path):
    (steps, options), size = STYLES[style], (48, 32)
    network = network_of(segmenter(*steps, **options), tmp_path, keep_outputs=keep, keep_maps=keep)
    graph, head = arrange(rewrites.resize(network.graph, size), network.head, "raw")
    expected = classes_of(segmenter(*steps, size=size, **options), picture(size))
    assert np.mean(head.class_map(Runner(graph).real(picture(size))) != expected) < 1e-3


@pytest.mark.parametrize(
    ("form", "steps"), [(QuantFormat.QDQ, ("softmax", "argmax")), (QuantFormat.QOperator, ("argmax", "byte"))]
)
def test_a_quantized_export_is_cut_and_keeps_its_scale(form, steps, tmp_path):
    onnx.save(segmenter(EIGHT, *steps), tmp_path / "float.onnx")
    samples = iter([{"image": picture(seed=seed).transpose(0, 3, 1, 2)} for seed in range(4)])
    quantize_static(
        tmp_path / "float.onnx", tmp_path / "qdq.onnx", SimpleNamespace(get_next=lambda: next(samples, None)), form
    )
    network = cut_network(load(tmp_path / "qdq.onnx"))
    assert [(y.shape, bool(y.quant)) for y in network.graph.outputs] == [((1, 8, 12, 5), True)]
    expected = classes_of(onnx.load(tmp_path / "qdq.onnx"), picture())
    assert np.mean(class_map(network.graph, network.head, picture()) == expected) > 0.9


@pytest.mark.parametrize("steps", [(EIGHT,), ("skip", EIGHT)])
def test_classes_can_be_dropped(steps, tmp_path):
    model = segmenter(*steps)
    network = network_of(model, tmp_path)
    graph, head = arrange(*select_classes(network.graph, network.head, [3, 1]), "raw")
    expected = own_outputs(model, picture())[0][0, [3, 1]].argmax(axis=0)
    assert np.mean(class_map(graph, head, picture()) != expected) < 1e-3
    with pytest.raises(UsageError, match="needs a detector"):
        arrange(graph, head, "himax")


OTHERS = {
    "denoiser": ((), {"stride": 1, "classes": 3}),
    "upscaler": (("linear half_pixel 2",), {"stride": 1, "classes": 4}),
    "depth": ((EIGHT,), {"classes": 1}),
    "disparity": ((EIGHT, "sigmoid"), {"classes": 1}),
    "heat maps": ((EIGHT, "sigmoid"), {}),
    "features": (("relu", EIGHT), {}),
    "coarse features": ((), {}),
    "least": ((EIGHT, "argmin"), {}),
    "another task": ((EIGHT,), {"task": "depth"}),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_other_maps_are_left_alone(kind, tmp_path):
    steps, options = OTHERS[kind]
    assert network_of(segmenter(*steps, **options), tmp_path).head is None


def test_names_show_that_coarse_logits_are_a_segmenters(tmp_path):
    (tmp_path / "names.txt").write_text("a\nb\nc\nd\ne\n")
    graph = network_of(segmenter(), tmp_path).graph
    head = with_classes(graph, None, {}, Options.parse("convert", {"names": tmp_path / "names.txt"}))
    assert np.mean(class_map(graph, head, picture()) != classes_of(segmenter(EIGHT), picture())) < 1e-3


def test_names_confirm_a_guess_and_let_a_mask_be_cut(tmp_path):
    assert not network_of(segmenter(EIGHT), tmp_path, hints={"names": str(list("abcde"))}).head.assumed
    (tmp_path / "names.txt").write_text("crack\n")
    options = Options.parse("convert", {"names": tmp_path / "names.txt"})
    network = network_of(segmenter(EIGHT, classes=1), tmp_path, hints=name_hints(options))
    assert network.graph.outputs[0].shape == (1, 8, 12, 1)
    assert with_classes(network.graph, network.head, {}, options).names == ("background", "crack")


@pytest.mark.slow
def test_a_trained_soft_mask_keeps_its_output(shared):
    network = cut_network(load(shared("models/onnx/selfie_segmentation_landscape.onnx")))
    assert (network.head.coding, network.head.threshold, network.graph.ops[-1].type) == ("binary", 0.5, "LOGISTIC")
    assert cut_network(load(shared("models/onnx/super_resolution.onnx"))).head is None
