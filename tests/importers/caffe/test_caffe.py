"""Each network is written as files, imported, and compared with OpenCV reading the same files."""

import numpy as np
import pytest

from edgeport.errors import ImportMismatch, NonFiniteWeights, UnreadableModel
from edgeport.graph import OPAQUE
from edgeport.importers import load
from edgeport.importers.verify import verify_import
from edgeport.options import ImportOptions
from edgeport.runtime import Runner
from edgeport.stages.cut import cut_network

cv2 = pytest.importorskip("cv2")

INPUT = 'input: "data" input_shape { dim: 1 dim: 4 dim: 10 dim: 7 }\n'
SAMPLE = np.random.default_rng(0).normal(size=(1, 4, 10, 7)).astype(np.float32)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def caffemodel(weights, old=False):
    """`weights` has each layer's blobs, as arrays or as the shapes of random ones."""
    rng, content = np.random.default_rng(1), b""
    outer, name_field, blobs_field = (2, 4, 6) if old else (100, 1, 7)
    for name, blobs in weights.items():
        layer = field(name_field, name.encode())
        for blob in blobs:
            values = blob if isinstance(blob, np.ndarray) else rng.normal(size=blob)
            shape = field(7, field(1, b"".join(map(varint, values.shape))))
            layer += field(blobs_field, shape + field(5, values.astype("<f4").tobytes()))
        content += field(outer, layer)
    return content


def layer(kind, settings="", bottoms="data", tops="y", name=None):
    ports = [f'bottom: "{blob}"' for blob in bottoms.split()] + [f'top: "{blob}"' for blob in tops.split()]
    return f'layer {{ name: "{name or tops.split()[0]}" type: "{kind}" {" ".join(ports)} {settings} }}\n'


@pytest.fixture
def write(tmp_path):
    def write(text, weights=None, old=False):
        (tmp_path / "net.caffemodel").write_bytes(caffemodel(weights or {"unused": [(1,)]}, old))
        (tmp_path / "net.prototxt").write_bytes(text.encode())
        return tmp_path / "net.prototxt"

    return write


def in_opencv(path):
    net = cv2.dnn.readNetFromCaffe(str(path), str(path.with_suffix(".caffemodel")))
    net.setInput(SAMPLE)
    return net.forward()


def ours(path):
    source = load(path)
    source.graph.validate()
    verify_import(source, [SAMPLE])
    return Runner(source.graph)(SAMPLE)[-1]


def conv(settings, kind="Convolution", **ports):
    return layer(kind, f"convolution_param {{ {settings} }}", **ports)


TANH = layer("TanH", tops="t")
STATISTICS = [(4,), np.array([1.0, 2, 3, 4]), np.array([2.0])]
NETWORKS = {
    "conv": (conv("num_output: 3 kernel_size: 3 pad: 1 stride: 2"), [(3, 4, 3, 3), (3,)]),
    "conv oblong": (conv("num_output: 3 kernel_h: 3 kernel_w: 1 pad_h: 2 pad_w: 0 bias_term: false"), [(3, 4, 3, 1)]),
    "conv grouped": (conv("num_output: 6 group: 2 kernel_size: 3 dilation: 2"), [(6, 2, 3, 3), (6,)]),
    "conv depthwise": (conv("num_output: 4 group: 4 kernel_size: 3"), [(4, 1, 3, 3), (4,)]),
    "deconv": (conv("num_output: 3 kernel_size: 4 stride: 2 pad: 1", "Deconvolution"), [(4, 3, 4, 4), (3,)]),
    "deconv grouped": (conv("num_output: 4 group: 4 kernel_size: 4 stride: 2", "Deconvolution"), [(4, 1, 4, 4), (4,)]),
    "inner product": (layer("InnerProduct", "inner_product_param { num_output: 5 }"), [(5, 280), (5,)]),
    **{
        f"{pool} {window}": (layer("Pooling", f"pooling_param {{ pool: {pool} {window} }}"), [])
        for pool in ("MAX", "AVE")
        for window in (
            "kernel_size: 2 stride: 2",
            "kernel_size: 3 stride: 2",
            "kernel_size: 3 stride: 2 pad: 1",
            "kernel_size: 2 stride: 2 pad: 1",
            "kernel_size: 3 stride: 2 ceil_mode: false",
            "global_pooling: true",
        )
    },
    "batch norm": (layer("BatchNorm", "batch_norm_param { eps: 0.1 }"), STATISTICS),
    "scale": (layer("Scale", "scale_param { bias_term: true }"), [(4,), (4,)]),
    "scale by blob": (TANH + layer("Scale", "scale_param { axis: 0 }", "data t"), []),
    "normalize": (layer("Normalize", "norm_param { across_spatial: false channel_shared: false }"), [(4,)]),
    "normalize all": (layer("Normalize", "norm_param { across_spatial: true channel_shared: true }"), [(1,)]),
    "lrn": (layer("LRN", "lrn_param { local_size: 3 alpha: 0.5 }"), []),
    "lrn within": (layer("LRN", "lrn_param { local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL }"), []),
    **{kind: (layer(kind), []) for kind in ("ReLU", "Sigmoid", "AbsVal", "ELU", "Softmax", "Flatten", "Dropout")},
    "relu6": (layer("Power", "power_param { scale: 5 }", tops="t") + layer("ReLU6", "", "t"), []),
    "split": (layer("Split", tops="a b") + layer("Eltwise", "eltwise_param { operation: PROD }", "a b"), []),
    "elu": (layer("ELU", "elu_param { alpha: 0.5 }"), []),
    "leaky": (layer("ReLU", "relu_param { negative_slope: 0.1 }"), []),
    "prelu": (layer("PReLU"), [(4,)]),
    "power": (layer("Power", "power_param { power: 2 scale: -1.5 shift: 1 }"), []),
    "exp": (layer("Exp", "exp_param { base: 2 scale: .5 shift: 1 }"), []),
    "sum": (TANH + layer("Eltwise", "eltwise_param { coeff: 1 coeff: -2 }", "data t"), []),
    "max": (TANH + layer("Eltwise", "eltwise_param { operation: MAX }", "data t"), []),
    "slice": (layer("Slice", "slice_param { slice_point: 1 }", tops="a b") + layer("Concat", "", "b a"), []),
    "crop": (
        layer("Pooling", "pooling_param { kernel_size: 3 }", tops="t")
        + layer("Crop", "crop_param { offset: 1 }", "data t"),
        [],
    ),
    "permute": (layer("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }"), []),
    "reshape": (layer("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 2 } }"), []),
    "in place": (TANH + layer("ReLU", "", "t", "t", "r") + layer("Sigmoid", "", "t", "t", "s"), []),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_layer(write, name):
    text, blobs = NETWORKS[name]
    path = write(INPUT + text, {"y": blobs} if blobs else None)
    np.testing.assert_allclose(ours(path), in_opencv(path), rtol=1e-4, atol=1e-4, strict=True)


ENERGY = sum(np.pad(SAMPLE**2, [(0, 0), (1, 1), (0, 0), (0, 0)])[:, at : at + 4] for at in range(3))


@pytest.mark.parametrize(
    ("text", "blobs", "expected"),
    [
        (layer("Bias"), [np.arange(4.0)], SAMPLE + np.arange(4)[:, None, None]),
        (layer("LRN", "lrn_param { local_size: 3 k: 2 }"), [], SAMPLE * (2 + ENERGY / 3) ** -0.75),
        (layer("Pooling", "pooling_param { global_pooling: true }"), [], SAMPLE.max((2, 3), keepdims=True)),
        (layer("Concat", "concat_param { concat_dim: 2 }", "data data"), [], np.tile(SAMPLE, (2, 1))),
        (
            layer("Pooling", "pooling_param { global_pooling: true }", tops="g") + TANH + layer("Axpy", "", "g data t"),
            [],
            SAMPLE.max((2, 3), keepdims=True) * SAMPLE + np.tanh(SAMPLE),
        ),
    ],
)
def test_what_opencv_would_read_otherwise_than_caffe(write, text, blobs, expected):
    np.testing.assert_allclose(ours(write(INPUT + text, {"y": blobs} if blobs else None)), expected, atol=1e-4)


def test_layers_of_forks(write):
    text = conv("num_output: 4 kernel_size: 1 bias_term: false", "ConvolutionDepthwise", tops="c")
    text += layer("ShuffleChannel", "shuffle_channel_param { group: 2 }", "c")
    gains = np.arange(4, dtype=np.float32).reshape(4, 1, 1, 1)
    np.testing.assert_allclose(ours(write(INPUT + text, {"c": [gains]})), (SAMPLE * gains[:, 0])[:, [0, 2, 1, 3]])


def test_old_form_as_windows_saves_it(write):
    text = """input: "data" input_dim: 10 input_dim: 4 input_dim: 10 input_dim: 7
    layers { name: "fc" type: INNER_PRODUCT bottom: "data" top: "fc"
             blobs_lr: 1 inner_product_param: { num_output: 5 } }
    layers { name: 'act' type: RELU bottom: "fc" top: "fc" }  # A comment with a { in it, by José
    """
    weights = {"fc": [(1, 1, 5, 280), (1, 1, 1, 5)]}
    expected = in_opencv(write(text, weights, old=True))
    result = ours(write("\ufeff" + text.replace("\n", "\r\n"), weights, old=True))
    np.testing.assert_allclose(result, expected, atol=1e-4)


def test_training_prototxt(write):
    data = "transform_param { crop_size: 8 mean_value: [104, 117, 123] scale: 0.5 } include { phase: %s }"
    text = layer("Data", data % "TRAIN", "", "data label") + layer("Data", data % "TEST", "", "data label")
    text += layer("InnerProduct", "inner_product_param { num_output: 2 }", tops="fc")
    text += layer("Accuracy", "", "fc label", "top1") + layer("SoftmaxWithLoss", "", "fc label", "loss")
    source = load(write(text, {"fc": [(2, 192), (2,)]}))
    assert [tensor.shape for tensor in (*source.graph.inputs, *source.graph.outputs)] == [(1, 3, 8, 8), (1, 2)]
    assert source.metadata.items() >= {"mean": "[104, 117, 123]", "std": "[2.0]"}.items()
    verify_import(source, [np.ones((1, 3, 8, 8)) / 10])


@pytest.mark.parametrize(
    "settings",
    [
        "min_size: 3 max_size: 6 aspect_ratio: 2 aspect_ratio: 3 clip: false step: 2",
        "min_size: 2 min_size: 5 aspect_ratio: 2 flip: false clip: true offset: 0.25",
    ],
)
def test_prior_boxes_are_constants(write, settings):
    text = INPUT + layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", tops="map")
    variances = "variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"
    path = write(text + layer("PriorBox", f"prior_box_param {{ {settings} {variances} }}", "map data"))
    np.testing.assert_allclose(load(path).constants["y"], in_opencv(path), atol=1e-6, strict=True)


def test_detection_output_is_opaque_with_its_settings(write):
    text = INPUT + layer("PriorBox", "prior_box_param { min_size: 3 variance: 0.1 }", "data data", "priors")
    text += layer("Flatten", tops="loc") + layer("Sigmoid", "", "loc", "conf")
    settings = "num_classes: 4 code_type: CENTER_SIZE keep_top_k: 9 nms_param { nms_threshold: 0.45 }"
    path = write(text + layer("DetectionOutput", f"detection_output_param {{ {settings} }}", "loc conf priors"))
    source = load(path)
    op = source.graph.ops[-1]
    assert (op.type, op.kind, op.inputs[2].value.shape) == (OPAQUE, "DetectionOutput", (1, 2, 280))
    assert op.options.items() >= {"num_classes": 4, "code_type": "CENTER_SIZE", "nms_threshold": 0.45}.items()
    assert source.reference([SAMPLE], ["y"])[0].shape == op.output.shape == (1, 1, 9, 7)


def test_ssd_is_cut_at_its_convolutions(write):
    text, weights = 'input: "data" input_shape { dim: [1, 3, 32, 32] }\n', {}
    priors = "min_size: 8 aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2]"
    for level, below in enumerate(("data", "map0")):
        text += conv("num_output: 3 kernel_size: 2 stride: 2", bottoms=below, tops=f"map{level}")
        text += layer("PriorBox", f"prior_box_param {{ {priors} }}", f"map{level} data", f"priors{level}")
        weights[f"map{level}"] = [(3, 3, 2, 2), (3,)]
        for role, channels in (("loc", 12), ("conf", 9)):
            name = f"{role}{level}"
            text += conv(f"num_output: {channels} kernel_size: 1", bottoms=f"map{level}", tops=name)
            text += layer("Permute", "permute_param { order: [0, 2, 3, 1] }", name, f"{name}/last")
            text += layer("Flatten", "", f"{name}/last", f"{name}/flat")
            weights[name] = [np.random.default_rng(level).normal(0, 0.1, (channels, 3, 1, 1)), (channels,)]
    text += layer("Concat", "", "loc0/flat loc1/flat", "loc") + layer("Concat", "", "conf0/flat conf1/flat", "conf")
    text += layer("Concat", "concat_param { axis: 2 }", "priors0 priors1", "priors")
    text += layer("Reshape", "reshape_param { shape { dim: [0, -1, 3] } }", "conf", "rows")
    text += layer("Softmax", "softmax_param { axis: 2 }", "rows", "shares") + layer("Flatten", "", "shares", "scores")
    settings = "detection_output_param { num_classes: 3 code_type: CENTER_SIZE keep_top_k: 9 }"
    network = cut_network(load(write(text + layer("DetectionOutput", settings, "loc scores priors"), weights)))
    assert network.head.task == "detect"
    assert {tensor.shape for tensor in network.graph.outputs} == {(1, n, n, c) for n in (16, 8) for c in (12, 9)}


def test_unknown_layer_is_opaque_and_what_precedes_it_is_checked(write):
    source = load(
        write(INPUT + TANH + layer("Python", 'python_param { module: "m" }', "t", "p") + layer("ReLU", "", "p"))
    )
    assert [(op.kind, op.options.get("follows")) for op in source.graph.ops[1:]] == [("Python", False), ("ReLU", True)]
    verify_import(source, [SAMPLE])
    source.graph.ops[0].type = "LOGISTIC"
    with pytest.raises(ImportMismatch, match="OpenCV"):
        verify_import(source, [SAMPLE])


def test_open_size(write):
    path = write(layer("Input", "input_param { shape { dim: [1, 3, 0, 0] } }", "", "data") + TANH)
    assert load(path, ImportOptions(input_size=(8, 6))).graph.outputs[0].shape == (1, 3, 8, 6)


@pytest.mark.parametrize(
    ("text", "weights", "message"),
    [
        (INPUT + layer("PReLU"), {"other": [(4,)]}, "no weights for layer y"),
        (INPUT + layer("PReLU"), {"y": [(5,)]}, "needs 4 values, not 5"),
        (INPUT + layer("ReLU", bottoms="lost"), None, "reads lost"),
        (INPUT + layer("Pooling", "pooling_param { kernel_size: 30 }"), None, "cannot take"),
        (INPUT + TANH + 'layer { name "y" }', None, "line 3"),
        (INPUT + "layer { top: [1, 2", None, "line 2"),
        ('net: "train.prototxt"\nbase_lr: 0.01', None, "not its solver"),
        ("<!DOCTYPE html><html>", None, "HTML page"),
    ],
)
def test_faults_are_named(write, text, weights, message):
    with pytest.raises(UnreadableModel, match=message):
        load(write(text, weights))


def test_finding_the_weights(write):
    path = write(INPUT + layer("PReLU"), {"y": [np.array([1, 2, np.nan, 4])]})
    weights = path.with_suffix(".caffemodel").rename(path.with_name("Snapshot 9.CAFFEMODEL"))
    with pytest.raises(NonFiniteWeights):
        load(path)
    weights.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UnreadableModel, match="LFS pointer"):
        load(path)
    weights.unlink()
    with pytest.raises(UnreadableModel, match=r"as net\.caffemodel"):
        load(path)


def test_real_network(shared):
    source = load(shared("models/caffe/RFB-320.prototxt"))
    assert [(t.name, t.shape) for t in source.graph.outputs] == [("boxes", (1, 4420, 4)), ("scores", (1, 4420, 2))]
    verify_import(source, [np.random.default_rng(0).uniform(-1, 1, (1, 3, 240, 320)).astype(np.float32)])
