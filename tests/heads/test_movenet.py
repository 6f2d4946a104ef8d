"""MoveNet, built from its public description with random weights, against onnxruntime's own outputs."""

import numpy as np
import pytest
from onnx import TensorProto

from benchmarks.ssd_models import Net
from edgeport import rewrites
from edgeport.heads import arrange, head_from_json
from edgeport.runtime import Runner
from tests.heads.zoo import SIZE, network_of, own_outputs, picture

POINTS = 17


def movenet(ending="decoded", *, size=SIZE, order="yx", bias=1.8, power=0.5, pixels=None):
    """The `ending` is "decoded", or the names of the maps that are the outputs. `pixels` is the input's type."""
    net = Net(size)
    x = "image"
    if pixels:
        x = net("Div", net("Transpose", net("Cast", x, to=TensorProto.FLOAT), perm=[0, 3, 1, 2]), 255.0)
    x = net.conv(net.conv(x, 8, 3, 2, gain=2), 8, 3, 2)
    maps = {
        "heat": net("Sigmoid", net.conv(x, POINTS, relu=False)),
        "centre": net("Sigmoid", net.conv(x, 1, relu=False)),
        "regression": net.conv(x, 2 * POINTS, relu=False, gain=4),
        "offsets": net.conv(x, 2 * POINTS, relu=False),
    }
    if ending != "decoded":
        return net.model(*(maps[name] for name in ending))
    grid = np.array(net.shapes[x][1:])
    cells = np.indices(grid).reshape(2, -1).T.astype(float)
    heat, centre, regression, offsets = (
        net("Reshape", net("Transpose", each, perm=[0, 2, 3, 1]), [len(cells), -1]) for each in maps.values()
    )

    def position(index):
        row = net("Div", index, grid[1])
        pair = [net("Unsqueeze", each, [1]) for each in (row, net("Sub", index, net("Mul", row, grid[1])))]
        return net("Cast", net("Concat", *pair, axis=1), to=TensorProto.FLOAT)

    def pairs(values):
        return net("Gather", net("Reshape", values, [-1, 2]), [0, 1] if order == "yx" else [1, 0], axis=1)

    prior = 1 / (np.linalg.norm(cells - grid // 2, axis=1, keepdims=True) + bias)
    middle = net("ArgMax", net("Mul", centre, prior), axis=0, keepdims=0)
    expected = net("Add", position(middle), pairs(net("Gather", regression, middle)))
    apart = net("Sub", cells[:, None], expected)
    squares = net("ReduceSum", net("Mul", apart, apart), [2], keepdims=0)
    distances = net("Sqrt", squares) if power == 0.5 else squares
    peaks = net("ArgMax", net("Div", heat, net("Add", distances, bias)), axis=0, keepdims=0)
    own = net("Add", net("Mul", peaks, np.array(POINTS)), np.arange(POINTS))
    positions = net("Div", net("Add", position(peaks), net("Gather", pairs(offsets), own)), grid.astype(float))
    table = net("Concat", positions, net("Gather", net("Reshape", heat, [-1, 1]), own), axis=1)
    model = net.model(net("Reshape", table, [1, 1, POINTS, 3]))
    if pixels:
        port = model.graph.input[0].type.tensor_type
        port.elem_type = pixels
        for dimension, length in zip(port.shape.dim, (1, *size, 3), strict=True):
            dimension.dim_value = length
        del model.graph.value_info[:]
    return model


def source_keypoints(size=SIZE, **options):
    return own_outputs(movenet(size=size, **options), picture(size))[0][0, 0][:, [1, 0, 2]] * (*size[::-1], 1)


def keypoints(graph, head, image):
    return head.decode(Runner(graph).real(image), image.shape[1:3], score=0).keypoints[0]


@pytest.mark.parametrize("options", [{}, {"order": "xy", "bias": 4.0}])
def test_it_is_cut_before_its_decoding(options, tmp_path):
    network = network_of(movenet(**options), tmp_path)
    head = head_from_json(network.head.to_json())
    assert {op.type for op in network.graph.ops} <= {"CONV_2D", "PAD"}
    assert not network.head.assumed
    np.testing.assert_allclose(keypoints(network.graph, head, picture()), source_keypoints(**options), atol=1e-3)
    graph, head = arrange(rewrites.resize(network.graph, (48, 32)), head, "raw")
    np.testing.assert_allclose(
        keypoints(graph, head, picture((48, 32))), source_keypoints((48, 32), **options), atol=1e-3
    )


@pytest.mark.parametrize("pixels", [TensorProto.INT32, TensorProto.UINT8])
def test_its_input_may_be_whole_pixels(pixels, tmp_path):
    network = network_of(movenet(pixels=pixels), tmp_path)
    assert network.graph.inputs[0].is_float
    assert network.source_metadata["std"] == "[1]"
    np.testing.assert_allclose(keypoints(network.graph, network.head, 255 * picture()), source_keypoints(), atol=1e-3)


def test_another_decoding_is_not_taken_for_it(tmp_path):
    network = network_of(movenet(power=1), tmp_path)
    assert network.head is None
    assert "decoding them does not give its outputs" in network.unrecognised


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize(
    ("ending", "order"),
    [(("heat", "centre", "regression", "offsets"), "xy"), (("offsets", "centre", "heat", "regression"), "yx")],
)
def test_four_raw_maps_are_decoded_by_convention(ending, order, keep, tmp_path):
    network = network_of(movenet(ending), tmp_path, keep_maps=keep)
    assert network.head.assumed
    assert [(y.shape[1:3] == (16, 24)) for y in network.graph.outputs] == [not keep] * 4
    np.testing.assert_allclose(
        keypoints(network.graph, network.head, picture()), source_keypoints(order=order), atol=1e-3
    )


def test_heat_maps_alone_give_the_middle_of_each_peak(tmp_path):
    model = movenet(["heat"])
    network, heat = network_of(model, tmp_path), own_outputs(model, picture())[0].reshape(POINTS, -1)
    row, column = np.divmod(heat.argmax(axis=1), 24)
    expected = np.column_stack([4 * column + 2, 4 * row + 2, heat.max(axis=1)])
    np.testing.assert_allclose(keypoints(network.graph, network.head, picture()), expected, atol=1e-4)
    assert network_of(movenet(["heat", "regression"]), tmp_path).head is None
