import numpy as np
import pytest
from flatbuffers import flexbuffers
from hypothesis import given
from hypothesis import strategies as st

from edgeport.errors import TooLarge, UsageError
from edgeport.graph import ABSENT, OPAQUE, Builder, Quant, Tensor
from edgeport.importers.verify import verify_import
from edgeport.runtime import Runner
from tests.importers.tflite.harness import agrees, imported, normal, start, types


def test_axis_operators_become_reshapes_slices_and_concatenations():
    b, x = start(1, 3, 1, 4)
    y = b.op("SQUEEZE", x, squeeze_dims=(-2,), shapes=[(1, 3, 4)])
    parts = b.multi("UNPACK", y, num=3, axis=1, shapes=[(1, 4)] * 3)
    y = b.op("PACK", b.op("ADD_N", *parts), parts[0], values_count=2, axis=-1, shapes=[(1, 4, 2)])
    y = b.op("EXPAND_DIMS", y, b.indices(-1), shapes=[(1, 4, 2, 1)])
    assert set(types(agrees(b.graph(y)))) == {"RESHAPE", "STRIDED_SLICE", "ADD", "CONCATENATION"}


@given(
    st.lists(
        st.sampled_from([None, 0, -1, slice(None), slice(1, None), slice(None, -1, 2), slice(None, None, -1)]),
        min_size=1,
        max_size=3,
    ).filter(lambda index: index.count(None) < 2),
    st.booleans(),
)
def test_masks_leave_slices(index, ellipsis):
    index = [...] * ellipsis + index
    b, x = start(3, 4, 5)
    spans = [part if isinstance(part, slice) else slice(part if isinstance(part, int) else 0, 0) for part in index]
    rules = {
        "begin_mask": lambda part: isinstance(part, slice) and part.start is None,
        "end_mask": lambda part: isinstance(part, slice) and part.stop is None,
        "ellipsis_mask": lambda part: part is ...,
        "new_axis_mask": lambda part: part is None,
        "shrink_axis_mask": lambda part: isinstance(part, int),
    }
    masks = {name: sum(rule(part) << at for at, part in enumerate(index)) for name, rule in rules.items()}
    bounds = np.transpose([(span.start or 0, span.stop or 0, span.step or 1) for span in spans])
    expected = normal(3, 4, 5)[tuple(index)]
    y = b.op("STRIDED_SLICE", x, *map(b.indices, bounds), shapes=[expected.shape], **masks)
    graph = imported(b.graph(y)).graph
    np.testing.assert_array_equal(Runner(graph)(normal(3, 4, 5))[0], expected, strict=True)
    assert not any(op.options.get(mask) for op in graph.ops for mask in masks)


def open_sized():
    """A convolution, then a flatten whose shape is computed, with everything but the channels open."""
    b, x = start(1, 1, 1, 3)
    y = b.conv(x, normal(2, 3, 3, 3), ABSENT, padding="VALID", shapes=[(1, 1, 1, 2)])
    x.signature, y.signature = (-1, -1, -1, 3), (-1, -1, -1, 2)
    shape = b.op("SHAPE", y, shapes=[(4,)], dtype="int32", out_type=2)
    batch = b.op("STRIDED_SLICE", shape, *map(b.indices, ([0], [1], [1])), shrink_axis_mask=1)
    wanted = b.op("PACK", batch, b.indices(-1), values_count=2, shapes=[(2,)])
    return b.graph(b.op("RESHAPE", y, wanted, shapes=[(1, 1)]))


def test_open_dimensions_are_fixed_and_shape_arithmetic_folds():
    source = imported(open_sized(), input_size=(6, 8))
    assert types(source) == {"CONV_2D": 1, "RESHAPE": 1}
    assert source.graph.outputs[0].shape == (1, 48)
    assert not any(tensor.signature for tensor in source.graph.tensors())
    assert source.graph.ops[0].inputs[2].shape == (2,)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, "--input-size"),
        ({"input_size": (1, 1)}, "does not suit"),
        ({"input_shape": {"y": (1,)}}, "It has: x"),
        ({"input_shape": {"x": (1, 8, 8, 4)}}, "cannot take the shape"),
        ({"fix_input": {"x": 1}}, "no input left"),
    ],
)
def test_sizes_that_cannot_be_used(options, advice):
    with pytest.raises(UsageError, match=advice):
        imported(open_sized(), **options)


def test_fixed_inputs_and_constant_outputs():
    b, x = start(1, 4)
    gain = b.input("gain", (1,))
    source = imported(b.graph(b.op("EXP", gain, name="k"), b.op("MUL", x, gain, name="y")), fix_input={"gain": 2})
    assert source.constants["k"] == pytest.approx(np.exp(2))
    assert [tensor.name for tensor in (*source.graph.inputs, *source.graph.outputs)] == ["x", "y"]
    np.testing.assert_array_equal(source.reference([normal(1, 4)], ["y"])[0], 2 * normal(1, 4))
    verify_import(source, [normal(1, 4)])


@pytest.mark.parametrize(
    ("pads", "crops", "padding"), [((2, 3), (0, 1), "SAME"), ((0, 1), (0, 1), "VALID"), ((4, 1), (0, 1), "VALID")]
)
def test_space_to_batch_becomes_dilation(pads, crops, padding):
    b, x = start(1, 9, 9, 2)
    block, side = b.indices([2, 2]), (9 + sum(pads)) // 2
    y = b.op("SPACE_TO_BATCH_ND", x, block, b.indices([pads] * 2), shapes=[(4, side, side, 2)])
    y = b.op("ADD", b.conv(y, normal(3, 3, 3, 2), padding="VALID"), normal(3))
    side = 2 * (side - 2) - sum(crops)
    source = agrees(b.graph(b.op("BATCH_TO_SPACE_ND", y, block, b.indices([crops] * 2), shapes=[(1, side, side, 3)])))
    (conv,) = (op for op in source.graph.ops if op.type == "CONV_2D")
    assert (conv.options["dilation_h_factor"], conv.options["padding"]) == (2, padding)
    assert set(types(source)) <= {"PAD", "CONV_2D", "ADD"}


def test_dense_layer_of_two_activations_is_a_matrix_product():
    b, x = start(3, 4)
    y = b.op("FULLY_CONNECTED", x, b.op("TANH", x), normal(3), fused_activation_function="RELU")
    assert "BATCH_MATMUL" in types(agrees(b.graph(y)))


@pytest.mark.parametrize("variant", ["plain", "coupled", "peephole", "projected", "time_major", "clipped"])
def test_fused_lstm_is_unrolled(variant):
    units, width = 4, 3 if variant == "projected" else 4
    b, x = start(*((5, 1, 2) if variant == "time_major" else (1, 5, 2)))
    operands = [
        *(normal(units, 2, seed=gate) for gate in range(4)),
        *(normal(units, width, seed=gate) for gate in range(4)),
        *(normal(units, seed=gate) if variant == "peephole" else ABSENT for gate in range(3)),
        *(normal(units, seed=4 + gate) for gate in range(4)),
        *((normal(width, units), normal(width)) if variant == "projected" else (ABSENT, ABSENT)),
        *(Tensor(name, (1, size), extra={"isVariable": True}) for name, size in (("h", width), ("c", units))),
    ]
    if variant == "coupled":
        operands[0] = operands[4] = operands[11] = ABSENT
    options = {"time_major": variant == "time_major", "cell_clip": 0.3 if variant == "clipped" else 10.0}
    options["fused_activation_function"] = "TANH"
    y = b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *operands, shapes=[(*x.shape[:2], width)], **options)
    found = types(agrees(b.graph(y)))
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" not in found
    assert ("MINIMUM" in found) == (variant == "clipped")


def loop(keep_going):
    """x becomes tanh(x) + 1 while `keep_going(builder, count, x)`."""

    def state():
        inner = Builder()
        return inner, inner.input("count", (), "int32"), inner.input("value", (1,))

    cond, count, value = state()
    cond = cond.graph(keep_going(cond, count, value))
    body, count, value = state()
    body = body.graph(body.op("ADD", count, body.indices(1)), body.op("ADD", body.op("TANH", value), 1.0))
    b, x = start(1)
    results = b.multi("WHILE", b.indices(0), x, shapes=[(), (1,)], cond_subgraph_index=1, body_subgraph_index=2)
    results[0].name, results[1].dtype = "count", "float32"
    graph = b.graph(results[1])
    graph.subgraphs = [cond, body]
    return graph


def test_counted_loop_is_unrolled():
    source = agrees(loop(lambda b, count, value: b.op("LESS", count, b.indices(3))))
    assert types(source) == {"TANH": 3, "ADD": 3}
    assert not source.graph.subgraphs


def test_loop_on_a_computed_value_is_opaque():
    graph = imported(loop(lambda b, count, value: b.op("LESS", value, 1.5))).graph
    assert [(op.type, op.kind) for op in graph.ops] == [(OPAQUE, "WHILE")]
    assert len(graph.subgraphs) == 2


def test_endless_loop_is_refused(monkeypatch):
    monkeypatch.setattr("edgeport.limits.OPERATORS", 30)
    with pytest.raises(TooLarge, match="unrolled"):
        imported(loop(lambda b, count, value: b.op("GREATER_EQUAL", count, b.indices(0))))


def test_reference_reaches_the_tensors_before_a_custom_operator():
    b, x = start(1, 4)
    y = b.op("CUSTOM", b.op("TANH", x, name="last"), shapes=[(1, 4)], name="found")
    b.ops[-1].custom_code, y.signature = "FlexSomething", (1, -1)
    source = imported(b.graph(b.op("RELU", y)))
    assert [(op.kind, op.options.get("follows")) for op in source.graph.ops[1:]] == [
        ("FlexSomething", False),
        ("RELU", True),
    ]
    assert "found" not in source.reference_tensors
    np.testing.assert_allclose(source.reference([normal(1, 4)], ["last"])[0], np.tanh(normal(1, 4)), atol=1e-6)


def test_detection_postprocess_has_its_options_and_real_anchors():
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2, "nms_iou_threshold": 0.5}
    options |= {"nms_score_threshold": 0.25, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    quant = Quant.of(1 / 256)
    b, boxes = start(1, 2, 4, dtype="uint8", quant=quant)
    scores = b.input("scores", (1, 2, 3), "uint8", quant)
    anchors = b.constant(np.array([[64, 64, 32, 32], [192, 192, 32, 32]], np.uint8), quant)
    outputs = b.multi("CUSTOM", boxes, scores, anchors, shapes=[()] * 4, dtype="float32")
    b.ops[0].custom_code, b.ops[0].custom_options = "TFLite_Detection_PostProcess", bytes(flexbuffers.Dumps(options))
    source = imported(b.graph(*outputs))
    (op,) = source.graph.ops
    assert op.options.items() >= options.items()
    np.testing.assert_array_equal(op.inputs[2].value, anchors.value.astype(np.float32) / 256, strict=True)
    results = source.reference([np.zeros((1, 2, 4)), np.eye(2, 3, 1)[None]], [tensor.name for tensor in op.outputs])
    assert [result.shape for result in results] == [tensor.shape for tensor in op.outputs]
    assert results[3] == 2
