import io
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter

from edgeport.graph import ABSENT, read_tflite, write_tflite
from tests.graph.files import WEIGHTS, buffer, code, convolution, pack, table, tensor, unpack


def plain(value):
    if isinstance(value, list | np.ndarray):
        return [plain(item) for item in value]
    return {name: plain(field) for name, field in vars(value).items()} if hasattr(value, "__dict__") else value


def meaning(content):
    """A file with its indices resolved, since the numbering of tensors, buffers and codes is the writer's choice."""
    model = unpack(content)

    def tensors(subgraph, indices):
        found = [None if index < 0 else subgraph.tensors[index] for index in plain(indices) or []]
        return [t and plain(t) | {"buffer": plain(model.buffers[t.buffer].data)} for t in found]

    def operator(subgraph, op):
        operands = {name: tensors(subgraph, getattr(op, name)) for name in ("inputs", "outputs", "intermediates")}
        return plain(op) | operands | {"opcodeIndex": plain(model.operatorCodes[op.opcodeIndex])}

    subgraphs = [
        (
            part.name,
            tensors(part, part.inputs),
            tensors(part, part.outputs),
            [operator(part, op) for op in part.operators],
        )
        for part in model.subgraphs
    ]
    return model.description, subgraphs, {m.name: plain(model.buffers[m.buffer].data) for m in model.metadata}


def round_trip(content):
    return write_tflite(read_tflite(content))


def append(model, operator_code, extra_inputs=(), **fields):
    main = model.subgraphs[0]
    model.operatorCodes.append(operator_code)
    main.tensors.append(tensor("z", (1, 2, 2, 4)))
    last = len(main.tensors) - 1
    main.operators.append(table("Operator", opcodeIndex=1, inputs=[3, *extra_inputs], outputs=[last], **fields))
    main.outputs.append(last)


def unknown_builtin(model):
    append(model, code(9999, version=7), extra_inputs=[-1, 2])


def custom_operator(model):
    append(model, code(tflite.BuiltinOperator.CUSTOM, customCode="Mine"), customOptions=[0, 1, 255])


def options_of_another_operator(model):
    options = table("LeakyReluOptions", alpha=0.5)
    append(model, code(9999), builtinOptionsType=tflite.BuiltinOptions.LeakyReluOptions, builtinOptions=options)


def second_options_table(model):
    append(
        model,
        code(tflite.BuiltinOperator.STABLEHLO_TRANSPOSE),
        builtinOptions2Type=tflite.BuiltinOptions2.StablehloTransposeOptions,
        builtinOptions2=table("StablehloTransposeOptions", permutation=[0, 2, 1, 3]),
    )


def unknown_option_value(model):
    model.subgraphs[0].operators[0].builtinOptions.fusedActivationFunction = 99


def extra_subgraph(model):
    body = convolution().subgraphs[0]
    body.name = "body"
    model.subgraphs.append(body)
    options = table("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=1)
    kind = tflite.BuiltinOptions.WhileOptions
    append(model, code(tflite.BuiltinOperator.WHILE), builtinOptionsType=kind, builtinOptions=options)


def odd_tensors(model):
    model.buffers.append(buffer(b"\x21\x43"))
    model.subgraphs[0].tensors += [
        tensor("packed", (4,), "INT4", buffer=4),
        tensor("state", (1, 4), "INT16", isVariable=True),
        tensor("empty", (0,), "INT32", scales=()),
        tensor("inner", ()),
    ]
    append(model, code(9999), extra_inputs=[4, 5, 6], intermediates=[7])


def recorded_range(model):
    vars(model.subgraphs[0].tensors[0].quantization).update(min=[-1.0], max=[2.0])


@pytest.mark.parametrize(
    "change",
    [
        unknown_builtin,
        custom_operator,
        options_of_another_operator,
        second_options_table,
        unknown_option_value,
        extra_subgraph,
        odd_tensors,
        recorded_range,
    ],
)
def test_what_edgeport_does_not_know_passes_through(change):
    change(model := convolution())
    content = pack(model)
    assert meaning(round_trip(content)) == meaning(content)
    assert round_trip(round_trip(content)) == round_trip(content)
    read_tflite(content).validate()


def test_a_signature_runs_in_litert_as_before():
    content = pack(convolution())
    image = np.arange(32, dtype=np.int8).reshape(1, 4, 4, 2)
    before, after = (
        Interpreter(model_content=file).get_signature_runner("serve")(image=image)["result"]
        for file in (content, round_trip(content))
    )
    assert before.any()
    np.testing.assert_array_equal(before, after)


def test_an_absent_input_stays_absent():
    model = convolution()
    model.subgraphs[0].operators[0].inputs[2] = -1
    assert read_tflite(round_trip(pack(model))).ops[0].inputs[2] is ABSENT


def test_an_old_file_has_only_the_deprecated_operator_code():
    model = convolution()
    model.operatorCodes[0].builtinCode = 0
    assert read_tflite(pack(model)).ops[0].type == "CONV_2D"


def test_buffers_and_options_stored_by_offset_and_an_appended_zip():
    custom_operator(model := convolution())
    expected = round_trip(pack(model))
    model.buffers[1] = table("Buffer", offset=4096, size=WEIGHTS.size)
    vars(model.subgraphs[0].operators[1]).update(
        customOptions=None, largeCustomOptionsOffset=4096 + WEIGHTS.size, largeCustomOptionsSize=3
    )
    file = io.BytesIO(pack(model).ljust(4096, b"\0") + WEIGHTS.tobytes() + b"\0\1\xff")
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("metadata.json", "{}")
    assert round_trip(file.getvalue()) == expected


def test_a_memory_plan_follows_its_tensors_when_they_are_renumbered():
    model = convolution()
    main = model.subgraphs[0]
    main.tensors.reverse()
    main.inputs, main.outputs, main.operators[0].inputs, main.operators[0].outputs = [3], [0], [3, 2, 1], [0]
    model.buffers.append(buffer(np.array([0, 1, 4, 64, -1, -1, 16], "<i4")))
    model.metadata = [table("Metadata", name="OfflineMemoryAllocation", buffer=4)]
    written = unpack(round_trip(pack(model)))
    plan = written.buffers[written.metadata[0].buffer].data.view("<i4").tolist()
    offsets = dict(zip((t.name for t in written.subgraphs[0].tensors), plan[3:], strict=True))
    assert (plan[:3], offsets) == ([0, 1, 4], {b"x": 16, b"weights": -1, b"bias": -1, b"y": 64})


def test_constants_are_aligned_for_the_npu():
    assert round_trip(pack(convolution())).index(WEIGHTS.tobytes()) % 16 == 0


def test_real_files_are_stable_after_one_round_trip(shared):
    for path in sorted(shared("models/tflite").glob("*.tflite")):
        once = round_trip(path.read_bytes())
        assert round_trip(once) == once, path.name
