"""The generated C and Python for segmenters and heat-map pose, against edgeport's own decoders."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edgeport.evaluate.pictures import class_map_in_picture
from edgeport.graph import Tensor
from edgeport.heads import Segmenter
from edgeport.heads.kinds.segmenter import Resize
from edgeport.heads.record import View
from edgeport.samples import Placement
from tests.firmware.costs import person, picture
from tests.firmware.detectors import quantized
from tests.firmware.harness import numbers, program, run, sources_for_ports
from tests.firmware.test_linux import delegate  # noqa: F401

SIZE = (33, 49)
CROPPED = Placement((70, 30), (56 / 70, 24 / 30), (-3, 4))
"""Cropped at the sides and padded above and below, which tries both at once."""


def segmenter(dtype, grid, *resizes, classes=6, planes=False, coding="scores"):
    random, count = np.random.default_rng(0), classes if coding == "scores" else 1
    values = random.normal(0, 1, (1, *grid, count)).astype(np.float32)
    values[:, :2, :, -1] += 5  # Blocks with one class, beside others with many.
    view = View(0, count, 0, 1, 0, grid[0] * grid[1]) if planes else View(0, count, 0, count)
    names = tuple(map(str, range(classes)))
    head = Segmenter(names=names, size=SIZE, grid=grid, view=view, coding=coding, threshold=0.3, resizes=resizes)
    if coding == "labels":
        return head, [Tensor("y", values.shape, dtype)], [random.integers(0, classes, values.shape, dtype)]
    return head, *quantized([np.ascontiguousarray(values.transpose(0, 3, 1, 2)) if planes else values], dtype)


SEGMENTERS = {
    "corners": lambda: segmenter("int8", (5, 7), Resize(SIZE, coordinates="align_corners")),
    "two resizes": lambda: segmenter("int16", (4, 6), Resize((8, 12)), Resize(SIZE, coordinates="asymmetric")),
    "binary": lambda: segmenter("uint8", (9, 13), Resize(SIZE), classes=2, coding="binary"),
    "planes": lambda: segmenter("float32", SIZE, planes=True),
    "labels": lambda: segmenter("int64", (17, 25), Resize(SIZE, "nearest"), coding="labels"),
}


def run_c(folder, head, tensors, stored, main):
    model_input, preprocessing = picture(*head.size, "letterbox")
    sources_for_ports(folder, [model_input], tensors, head, preprocessing)
    sizes = [values.nbytes for values in stored]
    read = f"const void *outputs[{len(sizes)}];" + "".join(
        f"{{ void *bytes = malloc({size}); if (!fread(bytes, {size}, 1, stdin)) return 1; outputs[{at}] = bytes; }}"
        for at, size in enumerate(sizes)
    )
    executable = program(folder, read + main, folder / "m_model.c")
    return run(executable, input=b"".join(values.tobytes() for values in stored)).stdout


def script_results(folder, head, tensors, real, placement):
    sources_for_ports(folder, [picture(*head.size, "letterbox")[0]], tensors, head, target="imx93")
    results = runpy.run_path(str(folder / "m_run.py"))["results"]
    return results(real, (placement.scale, placement.offset, placement.size), None, folder / "photo.jpg")


def with_slow(kinds, *slow):
    return [pytest.param(kind, marks=[pytest.mark.slow] * (kind in slow)) for kind in kinds]


@pytest.mark.parametrize("kind", with_slow(SEGMENTERS, "planes", "labels"))
def test_class_maps_are_pythons(kind, tmp_path, monkeypatch):
    head, tensors, stored = SEGMENTERS[kind]()
    main = """
        static uint8_t class_map[M_MAP_SIZE], in_frame[70 * 30];
        const edgeport_placement placement = {(uint32_t)-3, 4, 56, 24, 70, 30};
        m_segment(outputs, class_map);
        m_map_to_frame(class_map, &placement, in_frame);
        fwrite(class_map, 1, sizeof class_map, stdout);
        fwrite(in_frame, 1, sizeof in_frame, stdout);"""
    class_map, in_frame = np.split(np.frombuffer(run_c(tmp_path, head, tensors, stored, main), np.uint8), [33 * 49])
    real = [tensors[0].real(stored[0])]
    expected = head.class_map(real)
    assert len(np.unique(expected)) >= min(len(head.names), 4)
    assert (class_map != expected.ravel()).sum() <= 1  # Float rounding may break a tie.
    np.testing.assert_array_equal(in_frame.reshape(30, 70), class_map_in_picture(class_map.reshape(SIZE), CROPPED))

    monkeypatch.chdir(tmp_path)
    found = script_results(tmp_path, head, tensors, real, CROPPED)
    written = np.asarray(Image.open(tmp_path / "photo_classes.png"))
    assert (written != class_map_in_picture(expected, CROPPED)).sum() <= 4
    assert found[0]["score"] == pytest.approx(np.mean(written == found[0]["class"]), abs=1e-4)


def pose(kind):
    head, tensors, stored = person(64, 13, guided=kind != "heat maps")
    random = np.random.default_rng(0)
    if kind == "nobody":  # Faint noise, and a regression that points outside the grid: the longest search.
        maps = [random.normal(-4, 1, each.shape) for each in stored[:2]] + [random.normal(0, 9, stored[2].shape)] * 2
        head = replace(head, guide=replace(head.guide, order="xy"), score=0.0)
        return head, *quantized([each.astype(np.float32) for each in maps], "int16")
    if kind == "decoded":
        return replace(head, decoded=True, guide=None), *quantized([random.random((1, 1, 13, 3), np.float32)], "int8")
    return replace(head, shift=0.5), tensors, stored


@pytest.mark.parametrize("kind", with_slow(["movenet", "nobody", "heat maps", "decoded"], "nobody", "decoded"))
def test_keypoints_are_pythons(kind, tmp_path):
    head, tensors, stored = pose(kind)
    main = """
        edgeport_keypoint points[M_KEYPOINT_COUNT], *point;
        printf("%f ", (double)m_pose(outputs, points));
        for (point = points; point != points + M_KEYPOINT_COUNT; point++)
            printf("%f %f %f ", (double)point->x, (double)point->y, (double)point->visibility);"""
    real = [tensor.real(values) for tensor, values in zip(tensors, stored, strict=True)]
    expected = head.decode(real, head.size)
    found = numbers(run_c(tmp_path, head, tensors, stored, main))
    np.testing.assert_allclose(found, [*expected.scores, *expected.keypoints.ravel()], atol=1e-4)
    (in_script,) = script_results(tmp_path, head, tensors, real, CROPPED)
    positions = CROPPED.to_picture(expected.keypoints[0, :, :2])
    np.testing.assert_allclose(np.array(in_script["keypoints"])[:, :2], positions, atol=0.011)
