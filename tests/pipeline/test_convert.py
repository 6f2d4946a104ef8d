import numpy as np
import onnxruntime
import pytest
from onnx import helper

import edgeport
from edgeport.runtime import Runner
from tests.pipeline.harness import contents, edgeport_command, save_convolutions, save_onnx, save_pixels


def codes(error):
    return [finding.code for finding in error.value.findings]


@pytest.fixture
def model(tmp_path):
    return save_convolutions(tmp_path / "net.onnx")


@pytest.fixture
def pixels(tmp_path):
    return save_pixels(tmp_path / "pixels.npy")


@pytest.mark.parametrize(
    ("mean", "std", "bgr", "target"),
    [
        (0, 255, False, "ethos-u55-32"),
        (127.5, 127.5, True, "ethos-u65-512"),
        ((124, 116, 104), (58, 57, 59), True, "ethos-u85-256"),
    ],
)
def test_the_result_takes_pixels_minus_128(model, pixels, mean, std, bgr, target):
    build = edgeport.convert(model, calib=pixels, mean=mean, std=std, bgr=bgr, target=target)
    picture = np.load(pixels)[:1]
    normalised = ((picture[..., :: -1 if bgr else 1] - np.float32(mean)) / np.float32(std)).transpose(0, 3, 1, 2)
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": normalised})
    (stored,) = Runner(build.graph)((picture - 128.0).astype(np.int8))
    assert np.linalg.norm(build.graph.outputs[0].real(stored) - expected) < 0.04 * np.linalg.norm(expected)
    assert build.compiled.cpu_ops == 0


def test_a_models_error_is_traced_to_its_layer(model, pixels):
    layers = edgeport.convert(model, calib=pixels, std=255).accuracy.layers
    first, second = (next(e for e in layers.values() if e.layer == name) for name in ("conv0", "conv1"))
    assert first.accumulated == pytest.approx(first.own)
    assert 0 < second.own <= 1.05 * second.accumulated < 0.05


@pytest.mark.slow
def test_an_overflow_names_the_peak_and_a_size_that_fits(tmp_path):
    model = save_convolutions(tmp_path / "big.onnx", (640, 640), (16,), stride=2)
    options = {"target": "himax-we2", "calib": save_pixels(tmp_path / "p.npy", (640, 640), 2), "std": 255}
    with pytest.raises(edgeport.ModelError) as error:
        edgeport.convert(model, **options)
    (finding,) = (finding for finding in error.value.findings if finding.code == "arena-overflow")
    assert finding.layers and not (tmp_path / "output").exists()
    size = int(finding.fix.split("--input-size ")[1].split(":")[0])
    assert size >= 256
    assert edgeport.convert(model, input_size=size, **options | {"calib": "synthetic"}).npu["fits"]


@pytest.mark.slow
def test_a_leaner_schedule_is_tried_before_giving_up(tmp_path):
    model = save_convolutions(tmp_path / "wide.onnx", (64, 64), (48, 48, 4))
    options = {"target": "ethos-u55-128", "calib": save_pixels(tmp_path / "p.npy", (64, 64), 4), "outputs": "raw"}
    limit = edgeport.convert(model, **options).compiled.arena_bytes // 2
    build = edgeport.convert(model, arena_limit=limit, **options)
    assert build.compiled.arena_bytes <= limit
    assert "compiled-for-size" in [finding.code for finding in build.findings]


@pytest.mark.slow
def test_a_flash_budget_is_met_by_the_real_file(tmp_path, pixels):
    model = save_convolutions(tmp_path / "heavy.onnx", widths=(64, 96, 64))
    budget = int(edgeport.convert(model, calib=pixels).compiled.flash_bytes * 0.75)
    build = edgeport.convert(model, calib=pixels, flash_budget=budget)
    assert 0.95 * budget < build.files[1].stat().st_size <= budget
    assert build.accuracy.agreement.value > 20
    with pytest.raises(edgeport.ModelError) as error:
        edgeport.convert(model, calib=pixels, flash_budget="2KiB")
    assert codes(error) == ["over-budget"]


def test_a_collapse_is_refused_and_mixed_precision_rescues_it(tmp_path):
    """The answer is a small difference between two large sums."""
    rng = np.random.default_rng(0)
    nodes = [
        helper.make_node("Split", ["x"], ["a", "b"], axis=1),
        helper.make_node("Sub", ["a", "b"], ["d"], "difference"),
        helper.make_node("MatMul", ["d", "w"], ["y"]),
    ]
    model = save_onnx(tmp_path / "fine.onnx", nodes, {"w": rng.standard_normal((16, 16))}, [1, 32])
    np.save("x.npy", (np.tile(rng.uniform(-900, 900, (64, 16)), 2) + rng.standard_normal((64, 32))).astype("f4"))
    with pytest.raises(edgeport.ModelError) as error:
        edgeport.convert(model, calib="x.npy")
    assert codes(error)[0] == "collapsed-accuracy"
    assert "Use --activations mixed" in error.value.fix and "cycles" in error.value.fix
    assert edgeport.convert(model, calib="x.npy", activations="mixed").accuracy.agreement.value > 20


def test_generated_images_need_consent_for_firmware_and_fail_strict(model):
    with pytest.raises(edgeport.UsageError, match="--calib synthetic"):
        edgeport.convert(model, firmware=True)
    with pytest.raises(edgeport.ModelError) as error:
        edgeport.convert(model, std=255, strict=True)
    assert "generated-calibration" in codes(error)


def test_options_come_from_edgeport_toml_and_flags_win(tmp_path, model, pixels):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf" / "edgeport.toml").write_text(
        'model = "../net.onnx"\r\ncalib = "../pixels.npy"\r\ntarget = "ethos-u55-32"\r\nstd = [255, 255, 255]\r\n'
        'input-size = [16, 16]\r\nverify = false\r\noutput = "built"\r\n',
        encoding="utf-8-sig",
    )
    done = edgeport_command("convert", "--config", "conf/edgeport.toml", "--target", "ethos-u55-64", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "ethos-u55-64" in done.stdout and "not verified" in done.stdout
    assert "net_vela.tflite" in contents(tmp_path / "conf" / "built")
    (tmp_path / "edgeport.toml").write_text('targt = "x"')
    done = edgeport_command("convert", model, cwd=tmp_path)
    assert done.returncode == 2 and "Did you mean target?" in done.stderr
