"""The time of a whole frame, and how it is worded."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from edgeport.emit.report import frame as words
from edgeport.frame import frame_time
from edgeport.graph import Graph
from edgeport.hardware import find_target
from tests.firmware.costs import picture, scene

TARGET = find_target("ethos-u55-128")


def estimate(target=TARGET, camera=None, cpu_ops=0):
    (tensor, preprocessing), (head, outputs, _) = picture(96, 128, "letterbox"), scene(96, 3)
    compiled = SimpleNamespace(graph=Graph([tensor], outputs, []), milliseconds=2.5, cpu_ops=cpu_ops)
    return frame_time(tensor.shape, preprocessing, head, compiled, target, camera)


def test_the_steps_add_up_and_the_camera_changes_only_preprocessing():
    own, vga = estimate().to_json(), estimate(camera=(640, 480)).to_json()
    assert own == estimate(camera=(128, 96)).to_json()
    assert vga["total_ms"] == pytest.approx(vga["preprocess_ms"] + 2.5 + vga["decode_ms"])
    assert vga["fps"] == pytest.approx(1000 / vga["total_ms"], abs=0.01)
    assert vga["preprocess_ms"] > 5 * own["preprocess_ms"] and vga["decode_ms"] == own["decode_ms"] > 0


def test_the_cpus_share_follows_its_clock_and_core():
    usual, slow = estimate(), estimate(replace(TARGET, cpu_clock_hertz=TARGET.cpu_clock_hertz / 4))
    assert slow.total_ms - 2.5 == pytest.approx(4 * (usual.total_ms - 2.5))
    assert estimate(replace(TARGET, cpu="cortex-m33")).preprocess_ms > 2 * usual.preprocess_ms


@pytest.mark.parametrize("cpu_ops", [0, 2])
def test_operators_on_the_cpu_make_it_a_lower_bound(cpu_ops):
    time = estimate(cpu_ops=cpu_ops)
    said = "at least" in words.total(time), "at most" in words.rate(time), "lower bound" in words.basis(time, TARGET)
    assert {*said, time.to_json()["lower_bound"]} == {cpu_ops > 0}


def test_other_data_has_no_frame():
    assert frame_time((1, 49, 10, 1), None, None, None, TARGET) is None
