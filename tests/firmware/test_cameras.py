"""Camera formats, windows and crops: the plain C on this computer, and Helium in QEMU, against Python."""

import struct

import numpy as np
import pytest
from PIL import Image

from benchmarks.instructions import HELIUM, PLAIN, TOOLS, measure
from edgeport.graph import Quant, Tensor
from edgeport.graph.layout import image_shape
from edgeport.manifest import Preprocessing
from edgeport.samples import fit, input_values
from tests.firmware.cameras import FORMATS, random_frame, yuv_to_rgb
from tests.firmware.harness import program, require, run, sources_for_ports
from tests.firmware.test_pictures import IMAGENET, OUTPUT, PIXELS

INPUTS = {
    "letterbox": (Tensor("x", (1, 24, 104, 3), "int8", quant=PIXELS), Preprocessing(resize="letterbox", built_in=True)),
    "grey crop": (Tensor("x", (1, 20, 21, 1), "uint8", quant=Quant.of(1 / 255, 0)), Preprocessing(resize="crop")),
    "lookup table": (Tensor("x", (1, 9, 20, 3), "int8", quant=Quant.of(0.02, 3)), Preprocessing(**IMAGENET, bgr=True)),
    "planes crop": (Tensor("x", (1, 3, 12, 16)), Preprocessing(**IMAGENET, bgr=True, resize="crop")),
}
# Reads cases with `take`, and writes each input and one mapped point with `give`.
PREPROCESS = """
    uint32_t h[9];
    while (take(h, sizeof h) && h[0]) {
        uint8_t *block = malloc(h[4] + 1), *input = malloc(M_INPUT_0_BYTES);
        const edgeport_frame frame = {block + 1, (uint16_t)h[0], (uint16_t)h[1], h[2], (edgeport_format)h[3]};
        const edgeport_window window = {(uint16_t)h[5], (uint16_t)h[6], (uint16_t)h[7], (uint16_t)h[8]};
        edgeport_window_placement placement;
        float point[2] = {10, 20};
        if (!take(block + 1, h[4]) || m_preprocess_window(&frame, &window, input, &placement)) return 2;
        edgeport_window_point_to_frame(&placement, &point[0], &point[1]);
        give(input, M_INPUT_0_BYTES);
        give(point, sizeof point);
        free(block);
        free(input);
    }
"""
ON_HOST = "#define take(to, n) fread(to, n, 1, stdin)\n#define give(from, n) fwrite(from, n, 1, stdout)\n"
IN_QEMU = """
    static uint8_t results[1 << 21] LARGE;
    size_t taken = 0, given = 0;
    #define take(to, n) (memcpy(to, cases + taken, n), taken += n)
    #define give(from, n) (memcpy(results + given, from, n), given += n)
"""


def cases(tensor, preprocessing):
    """What PREPROCESS reads, and the inputs and points that it must write."""
    random, shape = np.random.default_rng(1), image_shape(tensor.shape)
    wide, high = shape.width + shape.width % 2, shape.height
    sizes = [(wide, high), (wide + 6, high), (wide, high + 5), (2 * wide, 2 * high), (wide * 5 // 4 * 2, high * 5 // 2)]
    sizes += [(2, 1), (2, 9), (40, 1)] + [(40000, 1)] * (preprocessing.resize != "crop")
    asked, inputs, points = b"", [], []
    for number, form in enumerate(FORMATS):
        for index, (width, height) in enumerate([*sizes, *random.integers(4, 120, (6, 2)).tolist()]):
            width += width % 2 * (form == "YUYV")
            content, stride, picture = random_frame(random, form, width, height, index % 3, shape.channels == 1)
            window = left, top, across, down = 0, 0, width, height
            if index > len(sizes) or (width, height) == (2, 9):
                left, top = random.integers(width // 2 + 1), random.integers(height // 2)
                across, down = random.integers(1, width - left + 1) if width > 2 else 1, height - top - index % 2
                window = left, top, across, down
            asked += struct.pack("9I", width, height, stride, number, len(content), *window) + content
            pixels, placement = fit(picture[top : top + down, left : left + across], shape, preprocessing)
            inputs.append(tensor.stored(input_values(pixels, preprocessing, tensor)))
            points.append(placement.to_picture(np.array([10, 20])) + np.array([left, top]))
    return asked + bytes(36), inputs, points


@pytest.mark.parametrize("machine", ["host", "helium"])
@pytest.mark.parametrize("kind", INPUTS)
def test_every_format_and_window_gives_pythons_bytes(kind, machine, tmp_path):
    tensor, preprocessing = INPUTS[kind]
    sources_for_ports(tmp_path, [tensor], OUTPUT, preprocessing=preprocessing)
    asked, inputs, points = cases(tensor, preprocessing)
    if machine == "host":
        output = run(program(tmp_path, ON_HOST + PREPROCESS, tmp_path / "m_model.c"), input=asked).stdout
    else:
        require(*TOOLS)
        main = IN_QEMU + PREPROCESS + 'save("results", results, given);'
        output = measure(main, [tmp_path / "m_model.c"], {"cases": asked}).saved["results"]
    found = np.frombuffer(output, [("input", tensor.dtype, tensor.shape), ("point", "f4", 2)])
    np.testing.assert_array_equal(found["input"], inputs)
    np.testing.assert_allclose(found["point"], points, rtol=1e-5, atol=1e-4)


def test_the_yuv_of_these_tests_is_jpegs():
    yuv = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    expected = np.asarray(Image.frombytes("YCbCr", (64, 64), yuv.tobytes()).convert("RGB"))
    assert np.abs(yuv_to_rgb(*yuv.transpose(2, 0, 1)).astype(int) - expected).max() <= 2


@pytest.mark.parametrize(("level", "allowance"), [("-O2", 1), ("-Os", 2)])
@pytest.mark.parametrize(("cpu", "limits"), [(HELIUM, (0.1e6, 0.5e6)), (PLAIN, (0.1e6, 1.5e6))])
def test_instruction_counts(cpu, limits, level, allowance, tmp_path):
    require(*TOOLS)
    tensor = Tensor("x", (1, 192, 192, 3), "int8", quant=PIXELS)
    preprocessing = Preprocessing(resize="letterbox", built_in=True)
    sources_for_ports(tmp_path, [tensor], OUTPUT, preprocessing=preprocessing)
    main, data, expected = "static uint8_t input[M_INPUT_0_BYTES] LARGE;", {}, {}
    for form, width, height in (("RGB888", 192, 192), ("RGB565", 640, 480)):
        data[form], _, picture = random_frame(np.random.default_rng(0), form, width, height)
        expected[form] = (fit(picture, image_shape(tensor.shape), preprocessing)[0] ^ 128).tobytes()
        frame = f"&(edgeport_frame){{{form}, {width}, {height}, 0, EDGEPORT_{form}}}"
        main += f'COUNT("{form}", m_preprocess({frame}, input, NULL)); save("{form}", input, sizeof input);'
    measured = measure(main, [tmp_path / "m_model.c"], data, cpu=cpu, flags=[level])
    assert measured.saved == expected
    np.testing.assert_array_less(list(measured.instructions.values()), np.multiply(limits, allowance))


def test_bad_windows_are_refused_and_boxes_stay_in_the_window(tmp_path):
    tensor, preprocessing = INPUTS["planes crop"]
    sources_for_ports(tmp_path, [tensor], OUTPUT, preprocessing=preprocessing)
    main = r"""
        static uint8_t pixels[4000 * 40], input[M_INPUT_0_BYTES];
        const edgeport_frame frame = {pixels, 4000, 40, 0, EDGEPORT_GREY}, odd = {pixels, 5, 4, 0, EDGEPORT_YUYV};
        const edgeport_window windows[] = {
            {0, 0, 0, 4}, {0, 0, 4, 0}, {3997, 0, 4, 4}, {0, 41, 4, 1}, {0, 0, 4000, 1}, {100, 10, 64, 24}};
        edgeport_window_placement placement;
        edgeport_detection box = {-20, 1, 8, 23, 0, 0, 0, 0, 0};
        printf("%d ", m_preprocess(&odd, input, NULL) == EDGEPORT_BAD_FRAME);
        for (int k = 0; k < 6; k++) {
            printf("%d ", m_preprocess_window(&frame, windows + k, input, &placement) == EDGEPORT_BAD_WINDOW);
        }
        edgeport_window_box_to_frame(&placement, &box);
        printf("%g %g %g %g", (double)box.x1, (double)box.y1, (double)box.x2, (double)box.y2);"""
    assert run(program(tmp_path, main, tmp_path / "m_model.c")).stdout == b"1 1 1 1 1 1 0 100 12 132 34"
