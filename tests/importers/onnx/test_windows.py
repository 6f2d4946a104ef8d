"""Convolutions, pools, resizing and padding, over their attributes."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.importers.onnx.harness import Net, check, floats, ints, normal, types

many = settings(max_examples=120)
ranks = st.sampled_from([1, 2, 2])


def sizes(data, count, low, high):
    return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))


@many
@given(st.data(), ranks, st.sampled_from([(1, 3, 4), (2, 4, 6), (4, 4, 4), (3, 3, 6), (1, 1, 2)]), st.booleans())
def test_conv(data, rank, channels, has_bias):
    group, inputs, outputs = channels
    options = {"strides": sizes(data, rank, 1, 4), "group": group}
    if auto_pad := data.draw(st.sampled_from([None, None, "VALID", "SAME_UPPER", "SAME_LOWER"])):
        options["auto_pad"] = auto_pad
    else:
        options |= {"pads": sizes(data, 2 * rank, 0, 3), "dilations": sizes(data, rank, 1, 2)}
    kernel = sizes(data, rank, 1, 4)
    # onnxruntime crops the input where SAME needs less than no padding.
    assume(not auto_pad or all(k >= s for k, s in zip(kernel, options["strides"], strict=True)))
    weights = normal(outputs, inputs // group, *kernel)
    check("Conv", (2, inputs, *sizes(data, rank, 7, 10)), weights, normal(outputs) if has_bias else None, **options)


@many
@given(st.data(), ranks, st.sampled_from([(1, 3, 4), (1, 3, 4), (2, 4, 6), (4, 4, 4), (2, 4, 2)]))
def test_conv_transpose(data, rank, channels):
    group, inputs, outputs = channels
    strides, kernel = sizes(data, rank, 1, 4), sizes(data, rank, 1, 5)
    options = {"strides": strides, "group": group}
    if auto_pad := data.draw(st.sampled_from([None, None, None, "SAME_UPPER", "SAME_LOWER"])):
        options["auto_pad"] = auto_pad
    else:
        options["pads"] = sizes(data, 2 * rank, 0, 2)
        options["output_padding"] = [data.draw(st.integers(0, stride - 1)) for stride in strides]
        options["dilations"] = [data.draw(st.sampled_from([1, 1, 2]))] * rank
    weights = normal(inputs, outputs // group, *kernel)
    check("ConvTranspose", (1, inputs, *sizes(data, rank, 5, 7)), weights, normal(outputs), **options)


@pytest.mark.parametrize("size", [[9, 9], [10, 8], [11, 11]])
def test_conv_transpose_to_a_given_size(size):
    check("ConvTranspose", (1, 2, 5, 5), normal(2, 3, 3, 3), strides=[2, 2], output_shape=size)


def test_the_usual_upsampling_convolution_needs_no_crop():
    graph = check("ConvTranspose", (1, 2, 5, 5), normal(2, 3, 4, 4), strides=[2, 2], pads=[1] * 4)
    assert types(graph) == {"TRANSPOSE_CONV"}


@many
@given(st.data(), st.integers(1, 3), st.sampled_from(["MaxPool", "AveragePool"]), st.integers(0, 1), st.integers(0, 1))
def test_pools(data, rank, kind, ceil_mode, count_include_pad):
    kernel = sizes(data, rank, 1, 4)
    options = {"kernel_shape": kernel, "strides": sizes(data, rank, 1, 3), "ceil_mode": ceil_mode}
    options["pads"] = [data.draw(st.integers(0, size - 1)) for size in kernel * 2]
    options["dilations"] = [data.draw(st.sampled_from([1, 1, 2]))] * rank
    if kind == "AveragePool":
        options["count_include_pad"] = count_include_pad
    check(kind, (1, 3, *sizes(data, rank, 7, 10)), opset=19, **options)


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
def test_pools_with_automatic_padding(kind, auto_pad):
    check(kind, (1, 2, 8, 9), kernel_shape=[3, 2], strides=[2, 1], auto_pad=auto_pad)


@pytest.mark.parametrize("kind", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize("shape", [(1, 3, 7), (2, 3, 4, 5), (1, 2, 3, 4, 5)])
def test_global_pools(kind, shape):
    check(kind, shape)


RULES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@many
@given(
    st.data(),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(RULES),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.booleans(),
)
def test_resize(data, mode, rule, rounding, by_scale):
    factors = data.draw(st.lists(st.sampled_from([0.5, 0.6, 1, 1.5, 2, 3]), min_size=2, max_size=2))
    amounts = [floats(1, 1, *factors)] if by_scale else [None, ints(1, 2, *sizes(data, 2, 1, 13))]
    options = {"mode": mode, "coordinate_transformation_mode": rule, "nearest_mode": rounding}
    check("Resize", (1, 2, 5, 6), None, *amounts, opset=19, **options)


@pytest.mark.parametrize(
    ("options", "type"),
    [
        ({"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}, "RESIZE_NEAREST_NEIGHBOR"),
        ({}, "RESIZE_NEAREST_NEIGHBOR"),
        ({"mode": "linear"}, "RESIZE_BILINEAR"),
        ({"mode": "linear", "coordinate_transformation_mode": "align_corners"}, "RESIZE_BILINEAR"),
        ({"mode": "linear", "coordinate_transformation_mode": "asymmetric"}, "RESIZE_BILINEAR"),
    ],
)
def test_the_usual_resizes_are_tflites_own(options, type):
    assert types(check("Resize", (1, 2, 5, 6), None, floats(1, 1, 2, 2), **options)) == {type}


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_every_opset_and_layout(mode):
    check("Upsample", (1, 2, 3, 4), opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 3.0])
    check("Upsample", (1, 2, 3, 4), floats(1, 1, 2, 2), opset=9, mode=mode)
    check("Resize", (1, 2, 6, 4), floats(1, 1, 0.7, 2), opset=10, mode=mode)
    check("Resize", (1, 2, 3, 4), floats(), floats(), ints(1, 2, 7, 8), opset=11, mode=mode)
    check("Resize", (1, 3, 4, 2), None, floats(1, 2, 2, 1), mode=mode)
    check("Resize", (1, 2, 9), None, floats(1, 1, 2), mode=mode)
    check("Resize", (1, 2, 3, 4), None, None, ints(9, 5), axes=[3, 2], mode=mode)


def test_resize_with_antialiasing():
    check("Resize", (1, 2, 12, 10), None, floats(1, 1, 0.5, 0.3), mode="linear", antialias=1)


@many
@given(st.data(), st.sampled_from(["constant", "reflect", "edge", "wrap"]), st.sampled_from([0.0, -1.5]))
def test_pad(data, mode, value):
    pads = sizes(data, 6, -1 if mode == "constant" else 0, 3)
    check("Pad", (4, 5, 6), ints(*pads), value, mode=mode, opset=19)


def test_pad_by_attributes_and_by_axes():
    check("Pad", (1, 2, 3), opset=7, pads=[0, 1, 2, 0, 0, 1], value=2.0)
    check("Pad", (1, 2, 3), ints(11, 20), None, ints(-1), mode="edge")


def test_a_max_pool_whose_indices_nothing_reads():
    net = Net()
    net.check(net.MaxPool((1, 2, 4, 4), kernel_shape=[2, 2], outputs=2)[0])


def test_a_convolution_may_have_a_computed_bias():
    net = Net()
    net.check(net.Conv((1, 2, 4, 4), np.ones((3, 2, 1, 1), np.float32), net.Relu((3,))))
