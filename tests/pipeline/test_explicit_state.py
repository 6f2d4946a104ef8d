"""`--state explicit`, against LiteRT running the source with its resource variables."""

import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import edgeport
from edgeport.errors import UnsupportedOperator
from edgeport.graph import Graph, Op, Quant, Tensor
from edgeport.graph.builder import Builder
from edgeport.graph.write import write_tflite
from tests.firmware.harness import numbers, program, run
from tests.firmware.test_sessions import DEVICES, c_files

QUANT = Quant.of(0.05, -7)
INITIAL = np.arange(8, dtype=np.float32).reshape(1, 8) / 4
STEPS = np.random.default_rng(0).uniform(-0.4, 0.4, (40, 8)).astype(np.float32)


def handle(ops, name):
    tensor = Tensor(name, (), "resource")
    ops.append(Op("VAR_HANDLE", [], [tensor], {"shared_name": name.encode()}))
    return tensor


def accumulator(path, dtype, variable_dtype):
    """total += x, from INITIAL; y = total + the x before. A third variable reaches no output."""
    b, setup = Builder(), []

    def tensor(name, kind):
        return Tensor(name, (1, 8), kind, quant=QUANT if kind == "int8" else None)

    def apply(type, inputs, kind):
        b.ops.append(Op(type, inputs, [tensor(f"t{len(b.ops)}", kind)]))
        return b.ops[-1].output

    def read(variable):
        value = apply("READ_VARIABLE", [variable], variable_dtype)
        return value if dtype == variable_dtype else apply("QUANTIZE", [value], dtype)

    def assign(variable, value):
        value = value if dtype == variable_dtype else apply("DEQUANTIZE", [value], variable_dtype)
        b.ops.append(Op("ASSIGN_VARIABLE", [variable, value], []))

    for name, values in {"total": INITIAL, "last": INITIAL * 0, "unused": INITIAL}.items():
        constant = tensor(f"{name}_initial", variable_dtype)
        constant.data = constant.stored(values)
        setup.append(Op("ASSIGN_VARIABLE", [handle(setup, name), constant], []))
    x = tensor("x", dtype)
    b.ops.append(Op("CALL_ONCE", [], [], {"init_subgraph_index": 1}))
    total, last, unused = (handle(b.ops, name) for name in ("total", "last", "unused"))
    assign(total, apply("ADD", [read(total), x], dtype))
    assign(unused, apply("ADD", [read(unused), x], dtype))
    y = apply("ADD", [read(total), read(last)], dtype)
    assign(last, x)
    path.write_bytes(write_tflite(Graph([x], [y], b.ops, subgraphs=[Graph([], [], setup, "setup")])))
    return path


def streamed(path, steps):
    model = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    model.allocate_tensors()
    results = []
    for step in steps:
        model.set_tensor(model.get_input_details()[0]["index"], step[None])
        model.invoke()
        results.append(model.get_tensor(model.get_output_details()[0]["index"]))
    return np.concatenate(results)


@pytest.mark.parametrize("variable_dtype", ["int8", "float32"])
def test_results_are_unchanged(tmp_path, variable_dtype):
    source, steps = accumulator(tmp_path / "m.tflite", "int8", variable_dtype), QUANT.quantize(STEPS)
    np.save(tmp_path / "steps.npy", steps)
    result = edgeport.run(source, tmp_path / "steps.npy", state="explicit")
    assert result.output_names[1:] == ["total_out", "last_out"]
    assert [output.dtype for output in result.outputs] == [np.int8] * 3
    np.testing.assert_array_equal(result.outputs[0], streamed(source, steps))


def test_the_finding_offers_it_and_the_initial_state_reaches_every_file(tmp_path):
    source, steps = accumulator(tmp_path / "m.tflite", "int8", "int8"), QUANT.quantize(STEPS)
    assert any("--state explicit" in finding.fix for finding in edgeport.check(source).findings)
    build = edgeport.compile(source, state="explicit", output=tmp_path, firmware=True)
    assert build.compiled.cpu_ops == 0
    total, last = json.loads((tmp_path / "m.json").read_text())["states"]
    np.testing.assert_allclose(total.pop("initial"), INITIAL[0], atol=1e-6)
    assert [total, last] == [{"input": 1, "output": 1}, {"input": 2, "output": 2}]
    np.save(tmp_path / "steps.npy", steps[:4])
    simulated = edgeport.run(tmp_path / "m_vela.tflite", tmp_path / "steps.npy").outputs[0]
    np.testing.assert_array_equal(simulated, streamed(source, steps[:4]))
    main = 'm_state s; m_reset_state(&s); for (int i = 0; i < 8; i++) printf("%d %d ", s.input_1[i], s.input_2[i]);'
    reset = numbers(run(program(tmp_path, main, *c_files(tmp_path), DEVICES)).stdout).reshape(8, 2).T
    np.testing.assert_array_equal(reset, QUANT.quantize(np.vstack([INITIAL, INITIAL * 0])))


def test_a_float_model_is_calibrated_from_its_initial_state(tmp_path):
    source = accumulator(tmp_path / "m.tflite", "float32", "float32")
    np.save(tmp_path / "steps.npy", STEPS)
    with pytest.raises(UnsupportedOperator) as refusal:
        edgeport.convert(source, calib=tmp_path / "steps.npy", output=tmp_path)
    assert "--state explicit" in refusal.value.fix
    build = edgeport.convert(source, state="explicit", calib=tmp_path / "steps.npy", output=tmp_path)
    stored = edgeport.run(tmp_path / "m_int8.tflite", tmp_path / "steps.npy").outputs[0]
    np.testing.assert_allclose(build.graph.outputs[0].real(stored), streamed(source, STEPS), atol=0.15)
