"""Model files as people have them, good and bad."""

from itertools import product

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from edgeport import limits
from edgeport.errors import EdgeportError, NonFiniteWeights, TooLarge, UnreadableModel, UsageError
from edgeport.importers.onnx import import_onnx
from edgeport.importers.verify import verify_import
from edgeport.options import ImportOptions
from edgeport.runtime import Runner
from tests.importers.onnx.harness import Net, imported, ints, normal, run


def small(opset=18):
    net = Net(opset)
    return net, net.model(net.Relu(net.Conv((1, 3, 6, 6), normal(16, 3, 3, 3), name="stem")))


def read(path):
    return import_onnx(path, ImportOptions())


def assert_same(source, model, inputs, **tolerance):
    for ours, theirs in zip(Runner(source.graph)(*inputs), run(model, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, **tolerance or {"atol": 1e-5})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"\x1c\0\0\0TFL3" + bytes(64), "TFLite"),
        (bytes(range(255, 0, -1)), "not an ONNX model"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, words):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(UnreadableModel, match=words):
        read(tmp_path / "model.onnx")


def test_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(UnreadableModel, match="Cannot read"):
            read(path)


def test_a_file_cut_short_anywhere(tmp_path):
    content = small()[1].SerializeToString()
    for length in [*range(1, 40), *range(40, len(content) - 8, 97), *range(len(content) - 8, len(content))]:
        (tmp_path / "model.onnx").write_bytes(content[:length])
        with pytest.raises(UnreadableModel):
            read(tmp_path / "model.onnx")


def test_one_damaged_byte_in_the_graph_never_gives_a_traceback(tmp_path):
    net = Net()
    content = net.model(net.Conv((1, 1, 4, 4), normal(1, 1, 1, 1), strides=[2, 2])).SerializeToString()
    refused = 0
    for position, value in product(range(len(content)), (0x00, 0x70, 0xB5)):
        (tmp_path / "model.onnx").write_bytes(content[:position] + bytes([value]) + content[position + 1 :])
        try:
            source = read(tmp_path / "model.onnx")
            verify_import(source, [np.ones(tensor.shape) for tensor in source.graph.inputs])
        except EdgeportError:
            refused += 1
    assert refused > len(content)


def test_weights_of_the_wrong_length_and_a_missing_node():
    _, model = small()
    model.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(UnreadableModel, match="w0"):
        imported(model)
    _, model = small()
    del model.graph.node[0]
    with pytest.raises(UnreadableModel, match="stem_out, which nothing computes"):
        imported(model)


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "mes modèles" / "model.onnx"
    path.parent.mkdir()
    onnx.save(small()[1], path, save_as_external_data=True, location="model.data", size_threshold=0)
    return path


def test_external_weights(external):
    net, model = small()
    assert_same(read(external), model, net.samples)


def test_external_weights_that_are_short_or_missing(external):
    external.with_suffix(".data").write_bytes(bytes(100))
    with pytest.raises(UnreadableModel, match="100 bytes"):
        read(external)
    external.with_suffix(".data").unlink()
    with pytest.raises(UnreadableModel, match=r"model\.data, which is missing"):
        read(external)


@pytest.mark.parametrize("absolute", [False, True])
def test_external_weights_outside_the_folder_are_not_read(external, tmp_path, absolute):
    moved = external.with_suffix(".data").rename(tmp_path / "model.data")
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(moved) if absolute else "../model.data"
    external.write_bytes(model.SerializeToString())
    with pytest.raises(UnreadableModel, match="outside"):
        read(external)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_non_finite_weights_name_all_their_layers(bad):
    net, weights = Net(), normal(3, 3, 1, 1)
    weights[1, 1] = bad
    y = net.Conv(net.Conv(net.Conv((1, 3, 4, 4), weights, name="first"), normal(3, 3, 1, 1)), weights, name="last")
    with pytest.raises(NonFiniteWeights, match="first, last") as caught:
        net.source(y)
    assert caught.value.findings[0].layers == ("first", "last")


def test_a_negative_variance_is_reported_too():
    net, ones = Net(), np.ones(2, np.float32)
    with pytest.raises(NonFiniteWeights, match="norm"):
        net.source(net.BatchNormalization((1, 2, 3), ones, ones, ones, -ones, name="norm"))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_float_types_become_float32(dtype):
    net = Net()
    x = net.input((2, 8), sample=normal(2, 8).astype(dtype))
    y = net.Add(net.MatMul(x, normal(8, 4).astype(dtype)), net.Constant(value=onnx.numpy_helper.from_array(dtype([1]))))
    model = net.model(net.Cast(net.Cast(y, to=TensorProto.FLOAT), to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))))
    source = imported(model)
    assert {tensor.dtype for tensor in source.graph.tensors() if tensor.is_float} == {"float32"}
    assert_same(source, model, net.samples, atol=1e-2)


@pytest.mark.parametrize("opset", [6, 7, onnx.defs.onnx_opset_version()])
def test_the_oldest_and_newest_opsets(opset):
    net, model = small(opset)
    source = imported(model)
    verify_import(source, net.samples)
    assert_same(source, small()[1], net.samples)


def test_nodes_out_of_order_and_weights_listed_as_inputs():
    net, model = small()
    shuffled = onnx.ModelProto.FromString(model.SerializeToString())
    shuffled.graph.node.reverse()
    shuffled.graph.input.append(helper.make_tensor_value_info("w0", TensorProto.FLOAT, (16, 3, 3, 3)))
    assert_same(imported(shuffled), model, net.samples)


def test_local_functions_are_inlined():
    net = Net()
    model = net.model(net.Twice(net.Twice((2, 3), domain="mine"), domain="mine"))
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    model.functions.append(helper.make_function("mine", "Twice", ["a"], ["b"], body, [helper.make_opsetid("", 18)]))
    assert_same(imported(model), model, net.samples)


def test_too_many_operators_or_values(monkeypatch):
    net = Net()
    with pytest.raises(TooLarge, match="values"):
        net.source(net.Add((1,), net.ConstantOfShape(ints(2**20, 2**20))))
    net = Net()
    with pytest.raises(TooLarge, match="values"):
        net.source(net.Add((1,), net.Expand(1.0, ints(2**20, 2**20))))
    monkeypatch.setattr(limits, "OPERATORS", 1)
    with pytest.raises(TooLarge, match="operators"):
        imported(small()[1])


def test_a_model_whose_outputs_are_all_constant():
    net = Net()
    with pytest.raises(UsageError, match="depends on its inputs"):
        net.source(net.Shape((2, 3)))


def test_onnxruntime_says_nothing(capfd):
    net, model = small(7)
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(2), "unused"))
    verify_import(imported(model), net.samples)
    assert capfd.readouterr() == ("", "")
