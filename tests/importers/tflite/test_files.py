import ast
import json
import zipfile
from contextlib import suppress

import flatbuffers
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeport.errors import EdgeportError
from edgeport.graph import OPAQUE, write_tflite
from edgeport.importers import load
from edgeport.importers.verify import verify_import
from tests.importers.tflite.harness import normal, start

SETTINGS = {"author": "Ultralytics", "stride": 32, "task": "detect", "imgsz": [8, 8], "names": {0: "cat", 1: "Käse"}}


def model(**metadata):
    b, x = start(1, 8, 8, 3)
    y = b.pool("MAX_POOL_2D", b.conv(x, normal(2, 1, 1, 3)), 2, 2)
    graph = b.graph(b.softmax(b.reshape(b.slice(y, 1, 1, 3), (1, -1))))
    graph.metadata = metadata
    return write_tflite(graph)


def metadata_of(folder, content, **members):
    (path := folder / "model.tflite").write_bytes(content)
    with zipfile.ZipFile(path, "a") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return load(path).metadata


@pytest.mark.parametrize(("name", "text"), [("temp_meta.txt", str(SETTINGS)), ("metadata.json", json.dumps(SETTINGS))])
def test_appended_settings(tmp_path, name, text):
    assert metadata_of(tmp_path, model(), **{name: text}) == {key: str(value) for key, value in SETTINGS.items()}


def test_label_file_as_windows_saves_it(tmp_path):
    found = metadata_of(tmp_path, model(), **{"Labels.TXT": "\ufeffcat\r\nhot dog\r\n\r\n"})
    assert ast.literal_eval(found["names"]) == {0: "cat", 1: "hot dog"}


def test_normalisation_in_tflite_metadata(tmp_path):
    b = flatbuffers.Builder()

    def table(fields, kind=0):
        b.StartObject(8)
        for slot, offset in fields.items():
            b.PrependUOffsetTRelativeSlot(slot, offset, 0)
        b.PrependUint8Slot(0, kind, 0)
        return b.EndObject()

    def alone(item):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(item)
        return b.EndVector()

    options = table({slot: b.CreateNumpyVector(np.float32(numbers)) for slot, numbers in enumerate([[1, 2, 3], [64]])})
    port = table({4: alone(table({1: options}, kind=1))})
    b.Finish(table({3: alone(table({2: alone(port)})), 4: b.CreateString("Someone")}))
    found = metadata_of(tmp_path, model(TFLITE_METADATA=bytes(b.Output())))
    assert found == {"author": "Someone", "mean": "[1.0, 2.0, 3.0]", "std": "[64.0]"}


def test_damaged_metadata_is_passed_over(tmp_path):
    assert metadata_of(tmp_path, model(TFLITE_METADATA=b"\xff" * 9), **{"metadata.json": "{oops"}) == {}


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(8, len(model()) - 1), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_mutated_file_gives_a_valid_graph_or_a_message(tmp_path_factory, changes):
    content = bytearray(model())
    for place, byte in changes:
        content[place] = byte
    (path := tmp_path_factory.getbasetemp() / "mutated.tflite").write_bytes(content)
    with suppress(EdgeportError):
        load(path).graph.validate()


@pytest.mark.parametrize(
    ("name", "dtype", "opaque"),
    [
        ("coco_ssd_mobilenet_v1_quant_postprocess", "float32", {"TFLite_Detection_PostProcess"}),
        ("mobilenet_v1_0.25_224_uint8", "float32", set()),
        ("face_detection_front_fp16", "float32", set()),
        ("kws_ref_model_hybrid", "float32", set()),
        ("person_detect", "int8", set()),
        ("trained_lstm_int8", "int8", set()),
        ("dfnet2_stateful_int16x8", "int16", set()),
        ("har_flex", "float32", {"FlexTensorListReserve", "FlexTensorListStack", "WHILE"}),
    ],
)
def test_real_files(shared, name, dtype, opaque):
    source = load(shared(f"models/tflite/{name}.tflite"))
    graph = source.graph
    assert graph.inputs[0].dtype == dtype
    assert {op.kind for op in graph.ops if op.type == OPAQUE and not op.options["follows"]} == opaque
    verify_import(source, [normal(*tensor.shape) / 2 for tensor in graph.inputs])
