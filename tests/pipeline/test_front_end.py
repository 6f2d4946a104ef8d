"""A signal front end is cut off, against NumPy's FFT."""

import json

import numpy as np

import edgeport
from edgeport.graph import Op, Tensor, write_tflite
from edgeport.graph.builder import Builder
from edgeport.graph.front_end import split_front_end

RNG = np.random.default_rng(0)
BANK, WEIGHTS = RNG.uniform(0, 1, (6, 17)).astype("f4"), RNG.normal(0, 0.3, (3, 24)).astype("f4")


def network(bypass=False):
    b = Builder()
    x = b.input("waveform", (1, 128))
    spectrum, magnitude = Tensor("spectrum", (4, 1, 17), "complex64"), Tensor("magnitude", (4, 1, 17))
    fft = Op("RFFT2D", [b.reshape(x, (4, 1, 32)), b.indices([1, 32])], [spectrum])
    b.ops += [fft, Op("COMPLEX_ABS", [spectrum], [magnitude])]
    scores = b.dense(b.reshape(b.op("LOG", b.dense(b.reshape(magnitude, (4, 17)), BANK)), (1, 24)), WEIGHTS)
    return b.graph(b.op("ADD", scores, b.slice(x, 1, 0, 3)) if bypass else scores)


def test_the_two_models_together_give_the_sources_result(tmp_path):
    (tmp_path / "m.tflite").write_bytes(write_tflite(network()))
    signals = (RNG.normal(size=(64, 128)) * RNG.uniform(0.01, 0.3, (64, 1))).astype("f4")
    np.save(tmp_path / "signals.npy", signals)
    build = edgeport.convert(tmp_path / "m.tflite", calib=tmp_path / "signals.npy", output=tmp_path / "out")
    assert build.compiled.cpu_ops == 0
    assert "4 FFTs of 32 points" in next(f.message for f in build.findings if f.code == "front-end-cut")
    front_end = tmp_path / "out" / json.loads((tmp_path / "out/m.json").read_text())["front_end"]
    edgeport.run(front_end, tmp_path / "signals.npy", tmp_path / "features")
    stored = edgeport.run(tmp_path / "out/m_int8.tflite", tmp_path / "features/outputs.npz").outputs[0]
    expected = np.log(np.abs(np.fft.rfft(signals.reshape(64, 4, 32))) @ BANK.T).reshape(64, 24) @ WEIGHTS.T
    assert np.std(build.graph.outputs[0].real(stored) - expected) < 0.03 * expected.std()


def test_a_network_that_also_reads_the_signal_is_not_cut():
    assert split_front_end(network(bypass=True)) is None
