"""Sound files and CSV logs, cut into windows."""

import wave

import numpy as np
import pytest
import soundfile

import edgeport
from edgeport.errors import BadSamples
from edgeport.graph.builder import Builder
from edgeport.graph.states import with_states
from edgeport.graph.write import write_tflite
from edgeport.options import PreprocessingOptions
from edgeport.samples import InputSpec, calibration
from edgeport.samples.windows import read_windows

PCM = np.random.default_rng(0).integers(-9000, 9000, (1000, 2)).astype("<i2")
ROWS = np.random.default_rng(1).integers(-99, 99, (40, 3)) / 4


def model(*shape, streaming=False):
    b = Builder()
    outputs = [b.op("TANH", b.input("x", shape))]
    if streaming:
        return with_states(b.graph(*outputs, b.op("TANH", b.input("state", (1, 5)))))
    return b.graph(*outputs)


def write_wav(path, pcm, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((pcm.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    return path


def write_log(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def cut(graph, *files, **options):
    windows = read_windows(files, InputSpec(graph, {}, PreprocessingOptions(**options)))
    steps = [step[0][0] for recording in windows.recordings for step in recording.steps]
    return np.array(steps), [finding.code for finding in windows.findings]


def test_sound_is_mixed_down_and_cut(tmp_path):
    soundfile.write(tmp_path / "a.flac", PCM, 16000)
    expected = [PCM[start : start + 400].mean(axis=1) / 32768 for start in (0, 300, 600)]
    for path in (write_wav(tmp_path / "a.wav", PCM), tmp_path / "a.flac"):
        steps, codes = cut(model(1, 400), path, hop=300)
        np.testing.assert_array_equal(steps, expected)
        assert codes == []
    np.testing.assert_array_equal(cut(model(1, 2, 1000), path)[0], [PCM.T / 32768])
    np.testing.assert_array_equal(cut(model(1, 1200, 2), path)[0], [np.pad(PCM, ((0, 200), (0, 0))) / 32768])


def test_a_stream_starts_from_silence(tmp_path):
    write_wav(tmp_path / "a.wav", PCM[:, :1])
    [recording] = calibration(tmp_path, "m", model(1, 96, streaming=True), {}, PreprocessingOptions(hop=64)).recordings
    assert len(recording.steps) == 1000 // 64
    np.testing.assert_array_equal(recording.steps[0][0][0], np.r_[np.zeros(32), PCM[:64, 0] / 32768])


def test_wrong_sound_is_named(tmp_path):
    usual, fast = write_wav(tmp_path / "a.wav", PCM), write_wav(tmp_path / "b.wav", PCM, 44100)
    assert cut(model(1, 16000), fast)[1] == ["assumed-sample-rate"]
    assert cut(model(1, 16000), fast, sample_rate=44100)[1] == []
    with pytest.raises(BadSamples, match=r"44100 Hz, and a\.wav has 16000 Hz"):
        cut(model(1, 400), usual, fast)
    for shape in ((1, 1, 257), (1, 3, 40), (1, 49, 10, 1)):
        with pytest.raises(BadSamples, match="features"):
            cut(model(*shape), usual)
    with pytest.raises(BadSamples, match="cannot be read as sound"):
        cut(model(1, 400), write_log(tmp_path / "c.wav", ["text"]))


def convolving(*shape, kernel):
    b = Builder()
    x = b.input("x", (1, int(np.prod(shape))))
    return b.graph(b.conv(b.reshape(x, (1, *shape, 1)), np.ones((4, *kernel, 1), np.float32)))


def test_flattened_features_are_not_taken_for_a_waveform(tmp_path):
    path = write_wav(tmp_path / "a.wav", PCM)
    with pytest.raises(BadSamples, match="takes features"):
        cut(convolving(49, 40, kernel=(10, 8)), path, hop=320)
    assert cut(model(1, 250), path)[1] == ["assumed-waveform"]
    assert cut(convolving(1, 8000, kernel=(1, 80)), path)[1] == []
    assert cut(convolving(50, 160, kernel=(1, 160)), path)[1] == []


def test_the_windowing_is_recorded_when_arrays_calibrate(tmp_path):
    np.save(tmp_path / "calib.npy", ROWS.reshape(10, 4, 3))
    graph = model(1, 4, 3)
    assert not calibration(tmp_path, "m", graph, {}, PreprocessingOptions()).metadata
    graph.metadata |= calibration(tmp_path, "m", graph, {}, PreprocessingOptions(columns=("z", "y", "x"))).metadata
    log = write_log(tmp_path / "a.csv", ["x,y,z", *(f"{x},{y},{z}" for x, y, z in ROWS)])
    np.testing.assert_array_equal(cut(graph, log)[0], ROWS[:, ::-1].reshape(10, 4, 3))


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ([], lambda i, x, y, z: f"{x},{y},{z}"),
        ([], lambda i, x, y, z: f"{i * 20}  {x} {y}  {z}"),
        (["# logger 1", "timestamp,x,y,z,label"], lambda i, x, y, z: f"{i * 20}, {x}, {y}, {z},walk"),
        (["Time (s);x;y;z"], lambda i, x, y, z: f"{i / 50};{x};{y};{z}".replace(".", ",")),
        (["when\ttemp\ty\tz"], lambda i, x, y, z: f"2024-05-01T10:00:{i:02}\t{x}\t{y}\t{z}"),
        ([",x,y,z"], lambda i, x, y, z: f"{i},{x},{y},{z}"),
    ],
)
def test_logs_as_people_have_them(tmp_path, header, line):
    path = write_log(tmp_path / "a.csv", header + [line(i, *row) for i, row in enumerate(ROWS)])
    expected = np.array([ROWS[start : start + 16] for start in (0, 10, 20)])
    for shape, windows in {(16, 3): expected, (3, 16): expected.transpose(0, 2, 1), (48,): expected}.items():
        steps, codes = cut(model(1, *shape), path, hop=10)
        np.testing.assert_array_equal(steps, windows.reshape(3, *shape))
        assert codes == ["assumed-columns"] * (len(shape) == 1)


def test_short_gaps_are_filled_and_no_window_spans_a_long_one(tmp_path):
    times = [*range(10), *range(50, 80)]
    lines = [f"{t},{'' if t == 3 or 60 <= t < 65 else t},1" for t in times]
    steps, codes = cut(model(1, 8, 2), write_log(tmp_path / "a.csv", ["time,x,y", *lines]))
    np.testing.assert_array_equal(steps[..., 0], [range(8), range(50, 58), range(65, 73)])
    assert codes == ["gaps-in-samples"]


def test_wrong_logs_are_named(tmp_path):
    lines = ["ms,x,y,z", *(f"{i * 20},{x},{y},{z}" for i, (x, y, z) in enumerate(ROWS))]
    path = write_log(tmp_path / "a.csv", lines)
    for shape in ((16, 6), (6,)):
        with pytest.raises(BadSamples, match=r"3 columns of readings .* takes 6"):
            cut(model(1, *shape), path)
    with pytest.raises(BadSamples, match=r"3 columns of readings .* takes 1"):
        cut(model(1, 48, 1), path)
    np.testing.assert_array_equal(cut(model(1, 40, 2), path, columns=("z", "x"), sample_rate=50)[0], [ROWS[:, [2, 0]]])
    with pytest.raises(BadSamples, match="every 20, where the model takes 100 Hz"):
        cut(model(1, 16, 3), path, sample_rate=100)
    with pytest.raises(BadSamples, match="takes 64 rows"):
        cut(model(1, 64, 3), path)
    with pytest.raises(BadSamples, match=r"Line 42 .* 'ERR' in column `y`"):
        cut(model(1, 16, 3), write_log(path, [*lines, "800,1,ERR,1"]))


def test_run_cuts_as_convert_did(tmp_path):
    (tmp_path / "m.tflite").write_bytes(write_tflite(model(1, 64)))
    path = write_wav(tmp_path / "a.wav", PCM[:, :1])
    build = edgeport.convert(tmp_path / "m.tflite", calib=path, hop=32, output=tmp_path / "out", verify=False)
    stored = edgeport.run(tmp_path / "out/m_int8.tflite", path).outputs[0]
    expected = [np.tanh(PCM[start : start + 64, 0] / 32768) for start in range(0, 937, 32)]
    np.testing.assert_allclose(build.graph.outputs[0].real(stored), expected, atol=0.01)
    with pytest.raises(BadSamples, match="8000 Hz, and the model takes 16000 Hz"):
        edgeport.run(tmp_path / "out/m_vela.tflite", write_wav(path, PCM, 8000))
