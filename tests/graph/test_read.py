import contextlib
import gzip
import pickle
import struct
from typing import get_args

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.schema_py_generated import BuiltinOperator
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from edgeport import limits
from edgeport.errors import TooLarge, UnreadableModel
from edgeport.graph import OPAQUE, OpType, read_tflite, write_tflite
from edgeport.graph.read import load_tflite
from tests.graph.files import convolution, pack, table

GOOD = pack(convolution())


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n\r\n<!DOCTYPE html><html>", "HTML page"),
        (helper.make_model(helper.make_graph([], "g", [], [])).SerializeToString(), "an ONNX model"),
        (b"\x89HDF\r\n\x1a\n" + bytes(64), "Keras"),
        (b"PK\3\4" + bytes(26) + b"best/data.pkl", "PyTorch"),
        (pickle.dumps({}), "pickle"),
        (b"PK\3\4" + bytes(64), "zip archive"),
        (gzip.compress(GOOD), "compressed archive"),
        (b"404: Not Found", "text file"),
        (bytes(100), "is not a TFLite model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_something_else_is_named(content, kind):
    with pytest.raises(UnreadableModel, match=f"m.tflite.*{kind}") as caught:
        read_tflite(content, "m.tflite")
    assert caught.value.exit_status == 2


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(UnreadableModel, match="cannot be read"):
        load_tflite(tmp_path / "absent.tflite")
    with pytest.raises(UnreadableModel, match="is a folder"):
        load_tflite(tmp_path)


def test_every_truncation_that_loses_something_is_refused():
    whole = write_tflite(read_tflite(GOOD))
    for length in range(len(GOOD)):
        with contextlib.suppress(UnreadableModel):
            assert write_tflite(read_tflite(GOOD[:length])) == whole
            assert length > len(GOOD) - 4


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("operator", "inputs", [0, 1, 4]),
        ("operator", "inputs", [0, 1, -2]),
        ("operator", "opcodeIndex", 1),
        ("operator", "largeCustomOptionsOffset", 2**40),
        ("subgraph", "outputs", [-1]),
        ("weights", "buffer", 99),
        ("weights", "shape", [4, 2, 2, 3]),
        ("weights", "shape", [-4, -2, 2, 2]),
        ("weights", "shape", [1] * 100),
        ("weights", "type", 99),
        ("model", "subgraphs", []),
        ("model", "version", 4),
        ("model", "buffers", [table("Buffer")] + [table("Buffer", offset=64, size=2**63)] * 3),
        ("model", "metadata", [table("Metadata", buffer=99)]),
        ("model", "signatureDefs", [table("SignatureDef", subgraphIndex=1)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_references_out_of_range_are_corruption(part, field, value):
    model = convolution()
    main = model.subgraphs[0]
    parts = {"model": model, "subgraph": main, "operator": main.operators[0], "weights": main.tensors[1]}
    setattr(parts[part], field, value)
    with pytest.raises(UnreadableModel, match="corrupted"):
        read_tflite(pack(model))


def test_an_absurd_tensor_is_refused():
    model = convolution()
    model.subgraphs[0].tensors[0].shape = [1, 2**30, 2**30, 2]
    with pytest.raises(TooLarge, match="tensor x"):
        read_tflite(pack(model))


@pytest.mark.parametrize(("count", "error"), [(limits.OPERATORS + 1, TooLarge), (2**32 - 1, UnreadableModel)])
def test_an_absurd_count_is_refused_before_anything_is_unpacked(count, error):
    content = bytearray(GOOD + bytes(2**20))
    subgraph = tflite.Model.GetRootAs(GOOD).Subgraphs(0)._tab
    struct.pack_into("<I", content, subgraph.Vector(subgraph.Offset(10)) - 4, count)
    with pytest.raises(error):
        read_tflite(bytes(content))


def test_one_long_name_shared_by_many_tensors_is_refused():
    model = convolution()
    model.subgraphs[0].tensors[0].name = "x" * 100_000
    model.subgraphs[0].tensors += [table("Tensor")] * 100
    content = bytearray(pack(model))
    subgraph = tflite.Model.GetRootAs(content).Subgraphs(0)._tab
    slots = np.frombuffer(content, "<u4", 104, subgraph.Vector(subgraph.Offset(4)))
    slots[:] = slots[0] - 4 * np.arange(104)
    with pytest.raises(UnreadableModel, match="corrupted"):
        read_tflite(bytes(content))


def test_a_dynamic_dimension_in_the_shape_itself():
    model = convolution()
    vars(model.subgraphs[0].tensors[0]).update(shape=[1, -1, -1, 2], shapeSignature=None)
    (x,) = read_tflite(pack(model)).inputs
    assert (x.shape, x.signature) == ((1, 1, 1, 2), (1, -1, -1, 2))


@settings(max_examples=400)
@given(st.dictionaries(st.integers(0, len(GOOD) - 1), st.integers(0, 255), min_size=1, max_size=4))
def test_a_mutated_file_is_refused_or_gives_a_graph_that_can_be_written(changes):
    try:
        graph = read_tflite(bytes(changes.get(offset, byte) for offset, byte in enumerate(GOOD)))
    except (UnreadableModel, TooLarge):
        return
    assert [op.type for op in read_tflite(write_tflite(graph)).ops] == [op.type for op in graph.ops]


def test_operator_type_lists_the_schemas_operators():
    in_schema = {name for name in vars(BuiltinOperator) if not name.startswith("_")}
    assert set(get_args(OpType)) == in_schema | {OPAQUE}
