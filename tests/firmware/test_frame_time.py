"""The generated C on a Cortex-M55 in QEMU: its results, its instruction counts, and the cost model's estimates."""

import numpy as np
import pytest

from benchmarks.instructions import HELIUM, PLAIN, TOOLS, measure
from edgeport.emit.firmware import STATIC
from edgeport.frame_costs import instructions
from tests.firmware.costs import Case, class_grid, picture, ranking, scene
from tests.firmware.harness import require, sources_for_ports

CAMERAS = [None, (800, 600), (400, 400), (352, 288)]
UNFITTED = {
    "masks": (HELIUM, picture(160, 160, "letterbox"), lambda: scene(160, 37, extra="mask")),
    "masks, plain": (PLAIN, picture(160, 160, "letterbox"), lambda: scene(160, 37, extra="mask")),
    "channels first": (HELIUM, picture(144, 176, "crop"), lambda: scene(288, 50, "decoded", "planes", "uint8")),
    "objectness": (PLAIN, picture(64, 64, "stretch", 1), lambda: scene(416, 20, "yolov5", "rows")),
    "softmax": (HELIUM, picture(150, 150, "stretch", kind="table"), lambda: scene(224, 40, "ssd")),
    "classifier": (HELIUM, picture(112, 112, "stretch", 1), lambda: ranking(365, "softmax")),
    "segmenter": (HELIUM, picture(160, 160, "letterbox"), lambda: class_grid(160, 8, 12)),
}
"""None of these sizes is among those that the cost model was fitted to."""


def assert_pythons_results(case, saved):
    head, tensors, stored = case.scene
    expected = head.decode(
        [t.real(values) for t, values in zip(tensors, stored, strict=True)], getattr(head, "size", (1, 1))
    )
    if head.task == "semantic":
        assert saved["found"] == expected.class_map.tobytes()
        return
    fields = [("score", "f4"), ("class", "u4")]
    if head.task != "classify":
        fields = [("box", "f4", 4), ("angle", "f4"), *fields, ("anchor", "u4", 2)]
    found = np.frombuffer(saved["found"], fields)
    assert len(expected) >= 3
    np.testing.assert_array_equal(found["class"], expected.classes)
    np.testing.assert_allclose(found["score"], expected.scores, rtol=1e-5)
    if head.task != "classify":
        np.testing.assert_allclose(found["box"], expected.boxes, atol=1e-3)
    for index, mask in enumerate([] if expected.masks is None else expected.masks):
        assert mask.any() and saved[f"mask{index}"] == np.packbits(mask, axis=1).tobytes()


@pytest.mark.parametrize("kind", UNFITTED)
def test_results_are_pythons_and_estimates_are_within_a_fifth(kind):
    require(*TOOLS)
    cpu, model_input, make = UNFITTED[kind]
    case = Case(model_input, CAMERAS, make())
    measured = case.run(cpu)
    assert_pythons_results(case, measured.saved)
    estimates = {name: instructions(work, cpu == HELIUM) for name, work in case.work().items()}
    assert estimates == pytest.approx(measured.instructions, rel=0.2)


def test_decoding_yolov8_at_192_is_quick_even_when_built_for_size():
    require(*TOOLS)
    case = Case(picture(192, 192, "letterbox"), [], scene(192, 80))
    measured = case.run(HELIUM, "-Os")
    assert_pythons_results(case, measured.saved)
    assert measured.instructions["decode"] < 150_000


PROFILE = r"""
    static uint8_t pixels[64 * 48 * 3], input[M_INPUT_0_BYTES];
    edgeport_frame frame = {pixels, 64, 48, 0, EDGEPORT_RGB888};
    m_session session = {.inputs = {input}, .outputs = {output}};
    printf("%d\n", m_profile(&session, &frame, 20000000, ticks, printf) == EDGEPORT_NOT_INITIALISED);
    session.run = infer;
    printf("%d\n", m_profile(&session, &frame, 20000000, NULL, printf) == EDGEPORT_NO_CYCLE_COUNTER);
    m_profile(&session, &frame, 31250000, ticks, printf);
    frame.width = 32;
    turns = 1;
    m_profile(&session, &frame, 31250000, ticks, printf);
"""
BOARD = r"""
    static uint32_t turns = 46875; /* 3 ms, at 32 ns an instruction. */
    static uint32_t ticks(void) { return TICKS * 25 / 16; }
    static edgeport_status infer(m_session *session) {
        uint32_t left = turns;
        __asm__ volatile("1: subs %0, #1\n\tbne 1b" : "+r"(left) :: "cc");
        return session ? EDGEPORT_OK : EDGEPORT_NPU_FAILED;
    }
"""


def test_the_profile_prints_each_step_beside_its_estimate(tmp_path):
    """QEMU has no DWT, so the board's timer stands for the cycle counter, and a loop for the NPU."""
    require(*TOOLS)
    (tensor, preprocessing), (head, outputs, [stored]) = picture(48, 64, "stretch"), ranking(365, "softmax")
    sources_for_ports(tmp_path, [tensor], outputs, head, preprocessing)
    lines = measure(PROFILE, [tmp_path / "m_model.c"], {"output": stored.tobytes()}, declarations=BOARD).printed
    lines = lines.splitlines()
    assert lines[:3] == ["1", "1", "m: a 64x48 frame, CPU at 31 MHz"]
    rows = {name: tuple(map(float, figures)) for name, *figures in map(str.split, lines[4:8])}
    assert rows["invoke"] == pytest.approx((3, 1), abs=0.01)
    for step in ("preprocess", "decode"):
        assert rows[step][0] == pytest.approx(rows[step][1], rel=0.2) and rows[step][0] > 0
    assert rows["total"] == pytest.approx(np.sum([rows[step] for step in ("preprocess", "invoke", "decode")], axis=0))
    assert lines[8] == f"{1000 / rows['total'][0]:.1f} frames per second"
    assert "may stop while the CPU sleeps" in lines[-2] and "another frame: 64x48 RGB888" in lines[-1]


def test_finding_a_byte_agrees_with_a_simple_loop_for_every_limit():
    main = r"""
        static uint8_t bytes[200];
        for (uint32_t flip = 0; flip < 256; flip += 128) for (uint32_t limit = 0; limit < 256; limit++) {
            for (int32_t at = 0; at < 200; at += 7) {
                const int32_t start = at % 5, count = 200 - at % 3;
                int32_t expected = start;
                for (int k = 0; k < 200; k++) bytes[k] = (uint8_t)((limit - (uint32_t)k % (limit + 1)) ^ flip);
                bytes[at] = (uint8_t)((limit + 1) ^ flip);
                while (expected < count && (bytes[expected] ^ flip) <= limit) expected++;
                if (edgeport_find_byte(bytes, 1, start, count, flip, limit) != expected) return 1;
            }
        }
        puts("agreed");"""
    require(*TOOLS)
    include = f'#include "{STATIC / "edgeport_find.h"}"'
    assert [measure(main, cpu=cpu, declarations=include).printed for cpu in (HELIUM, PLAIN)] == ["agreed\n"] * 2
