"""The C's preprocessing against Python's."""

import struct

import numpy as np
import pytest

from edgeport.graph import Quant, Tensor
from edgeport.graph.layout import image_shape
from edgeport.manifest import Preprocessing
from edgeport.samples import fit, input_values
from tests.firmware.harness import program, run, sources_for_ports

RGB888, RGB565, RGB565_BE, GREY = range(4)
PIXELS = Quant.of(1 / 255, -128)
IMAGENET = {"mean": (123.7, 116.3, 103.5), "std": (58.4, 57.1, 57.4)}
OUTPUT = [Tensor("y", (1, 4), "int8")]
PREPROCESS = """
    uint32_t header[5];
    while (fread(header, sizeof header, 1, stdin) == 1) {
        void *pixels = malloc(header[4]), *input = malloc(M_INPUT_0_BYTES);
        edgeport_frame frame = {pixels, (uint16_t)header[0], (uint16_t)header[1], header[2], header[3]};
        edgeport_placement placement;
        float point[2] = {10, 20};
        if (fread(pixels, header[4], 1, stdin) != 1 || m_preprocess(&frame, input, &placement)) return 2;
        edgeport_point_to_frame(&placement, &point[0], &point[1]);
        fwrite(input, M_INPUT_0_BYTES, 1, stdout);
        fwrite(point, sizeof point, 1, stdout);
    }
"""
INPUTS = {
    "letterbox": (Tensor("x", (1, 24, 32, 3), "int8", quant=PIXELS), Preprocessing(resize="letterbox", built_in=True)),
    "grey": (Tensor("x", (1, 33, 21, 1), "int8", quant=PIXELS), Preprocessing(built_in=True)),
    "bgr built in": (Tensor("x", (1, 8, 8, 3), "int8", quant=PIXELS), Preprocessing(bgr=True, built_in=True)),
    "uint8 bgr": (
        Tensor("x", (1, 16, 16, 3), "uint8", quant=Quant.of(0.02, 110)),
        Preprocessing(**IMAGENET, bgr=True, resize="letterbox", pad_value=7),
    ),
    "uint8 crop": (Tensor("x", (1, 16, 20, 3), "uint8", quant=Quant.of(1 / 255, 0)), Preprocessing(resize="crop")),
    "float planes": (Tensor("x", (1, 3, 12, 20)), Preprocessing(**IMAGENET)),
}


def frames():
    """Each as its bytes, row by row, and as the picture that those stand for."""
    random = np.random.default_rng(0)
    sizes = [(24, 32), (48, 64), (1, 1), (1, 300), (300, 1), (5, 64), (7, 64), (240, 320)]
    for index, size in enumerate([*sizes, *random.integers(2, 90, (32, 2))]):
        form = index % 4
        picture = random.integers(256, size=(*size, 1 if form == GREY else 3), dtype=np.uint8)
        rows = picture
        if form in (RGB565, RGB565_BE):
            bits = np.array([5, 6, 5])
            kept = picture >> (8 - bits)
            rows = (kept @ [1 << 11, 1 << 5, 1]).astype("<u2" if form == RGB565 else ">u2")
            picture = (kept << (8 - bits) | kept >> (2 * bits - 8)).astype(np.uint8)
        yield form, np.frombuffer(rows.tobytes(), np.uint8).reshape(size[0], -1), picture


@pytest.mark.parametrize("kind", INPUTS)
def test_the_input_is_pythons(kind, tmp_path):
    tensor, preprocessing = INPUTS[kind]
    sources_for_ports(tmp_path, [tensor], OUTPUT, preprocessing=preprocessing)
    asked, inputs, points = b"", [], []
    for index, (form, rows, picture) in enumerate(frames()):
        gap = 5 * (index % 3 == 0)
        content = np.pad(rows, ((0, 0), (0, gap))).tobytes()[: -gap or None]
        asked += struct.pack("5I", *picture.shape[1::-1], gap and rows.shape[1] + gap, form, len(content)) + content
        pixels, placement = fit(picture, image_shape(tensor.shape), preprocessing)
        inputs.append(tensor.stored(input_values(pixels, preprocessing, tensor)))
        points.append(placement.to_picture(np.array([10, 20])))
    output = run(program(tmp_path, PREPROCESS, tmp_path / "m_model.c"), input=asked).stdout
    found = np.frombuffer(output, [("input", tensor.dtype, tensor.shape), ("point", "f4", 2)])
    np.testing.assert_array_equal(found["input"], inputs)
    np.testing.assert_allclose(found["point"], points, rtol=1e-6)


def test_a_bad_frame_is_refused_and_boxes_are_clipped(tmp_path):
    tensor, preprocessing = INPUTS["letterbox"]
    sources_for_ports(tmp_path, [tensor], OUTPUT, preprocessing=preprocessing)
    main = r"""
        static uint8_t pixels[64 * 16], input[M_INPUT_0_BYTES];
        const edgeport_frame frames[] = {
            {NULL, 4, 4, 0, EDGEPORT_GREY}, {pixels, 0, 4, 0, EDGEPORT_GREY}, {pixels, 4, 0, 0, EDGEPORT_GREY},
            {pixels, 4, 4, 11, EDGEPORT_RGB888}, {pixels, 4, 4, 0, (edgeport_format)9},
            {pixels, 64, 16, 0, EDGEPORT_GREY}};
        edgeport_placement placement;
        edgeport_detection box = {-3, 10, 8, 23, 0, 0, 0, 0, 0};
        for (int k = 0; k < 6; k++) printf("%d ", m_preprocess(frames + k, input, &placement) == EDGEPORT_BAD_FRAME);
        edgeport_box_to_frame(&placement, &box);
        printf("%g %g %g %g", (double)box.x1, (double)box.y1, (double)box.x2, (double)box.y2);"""
    assert run(program(tmp_path, main, tmp_path / "m_model.c")).stdout == b"1 1 1 1 1 0 0 4 16 16"
