"""The C's decoding against Python's."""

import numpy as np
import pytest

from edgeport.graph import Tensor
from edgeport.heads import Classifier
from tests.firmware.detectors import DETECTORS, quantized
from tests.firmware.harness import numbers, program, run, sources_for_ports

INPUT = [Tensor("x", (1, 4), "int8")]
READ_OUTPUTS = """
    const void *outputs[M_OUTPUT_COUNT];
    for (int index = 0; index < M_OUTPUT_COUNT; index++) {
        void *values = malloc(m_outputs[index].bytes);
        if (fread(values, m_outputs[index].bytes, 1, stdin) != 1) return 2;
        outputs[index] = values;
    }
"""
DECODE = r"""
    float score, iou;
    size_t capacity;
    while (scanf("%f %f %zu", &score, &iou, &capacity) == 3) {
        edgeport_detection *found = malloc(capacity * sizeof *found);
        const size_t count = m_decode(outputs, score, iou, found, capacity);
        for (edgeport_detection *d = found; d < found + count; d++) {
            const float row[] = {(float)d->class_index, d->score, d->x1, d->y1, d->x2, d->y2, d->angle};
            for (int k = 0; k < 7; k++) printf("%.7g ", (double)row[k]);
#ifdef M_KEYPOINT_COUNT
            edgeport_keypoint points[M_KEYPOINT_COUNT];
            m_keypoints(outputs, d, points);
            for (edgeport_keypoint *p = points; p < points + M_KEYPOINT_COUNT; p++)
                printf("%.7g %.7g %.7g ", (double)p->x, (double)p->y, (double)p->visibility);
#endif
#ifdef M_MASK_SIZE
            uint8_t mask[M_MASK_SIZE];
            m_mask(outputs, d, mask);
            for (int k = 0; k < M_MASK_SIZE; k++) printf("%d ", mask[k]);
#endif
        }
        printf("\n");
    }
"""


@pytest.mark.parametrize("kind", DETECTORS)
def test_detections_are_pythons(kind, tmp_path):
    make, dtype = DETECTORS[kind]
    head, outputs = make(tmp_path)
    tensors, stored = quantized(outputs, dtype)
    real = [tensor.real(values) for tensor, values in zip(tensors, stored, strict=True)]
    sources_for_ports(tmp_path, INPUT, tensors, head)
    # So few candidates at once that every setting below takes several passes.
    main = program(tmp_path, READ_OUTPUTS + DECODE, tmp_path / "m_model.c", flags=["-DEDGEPORT_CANDIDATES=7"])
    best = head.rows(real).scores.max(axis=1)
    middle, high = (round(float(np.quantile(best, share)), 4) - 5e-5 for share in (0.5, 0.9))
    settings = [(0.0, 0.45, 300), (middle, 0.1, 300), (middle, 0.7, 9), (high, 0.45, 300), (0.1, 0.5, 0), (1.1, 0.5, 9)]
    asked = "".join(f"{score} {iou} {limit}\n" for score, iou, limit in settings).encode()
    lines = run(main, input=b"".join(values.tobytes() for values in stored) + asked).stdout.split(b"\n")

    counts = []
    for line, (score, iou, limit) in zip(lines, settings, strict=False):
        expected = head.decode(real, head.size, score=score, iou=iou, limit=limit)
        counts.append(len(expected))
        if not len(expected):
            assert line == b""
            continue
        found = numbers(line).reshape(len(expected), -1)
        np.testing.assert_array_equal(found[:, 0], expected.classes)
        np.testing.assert_allclose(found[:, 1], expected.scores, atol=1e-6)
        np.testing.assert_allclose(found[:, 2:6], expected.boxes, atol=1e-3, rtol=1e-5)
        np.testing.assert_allclose(found[:, 6], 0 if expected.angles is None else expected.angles, atol=1e-5)
        if expected.keypoints is not None:
            np.testing.assert_allclose(found[:, 7:].reshape(expected.keypoints.shape), expected.keypoints, atol=1e-3)
        if expected.masks is not None:
            masks = np.unpackbits(found[:, 7:].astype(np.uint8)).reshape(expected.masks.shape)
            assert expected.masks.sum() > 100
            assert (masks != expected.masks).sum() <= 2  # A sum within rounding of zero.
    assert counts[0] > 7 and min(counts[1:4]) > 0


@pytest.mark.parametrize(("function", "dtype"), [("softmax", "int8"), ("none", "uint8"), ("sigmoid", "float32")])
def test_classes_are_pythons(function, dtype, tmp_path):
    head = Classifier(names=tuple(map(str, range(300))), function=function)
    [tensor], [stored] = quantized([np.random.default_rng(0).normal(0, 2, (1, 300)).astype(np.float32)], dtype)
    sources_for_ports(tmp_path, INPUT, [tensor], head)
    classify = r"""
        for (size_t capacity = 0; capacity < 500; capacity = capacity * 7 + 1) {
            edgeport_class *best = malloc(capacity * sizeof *best);
            const size_t count = m_classify(outputs, best, capacity);
            for (size_t k = 0; k < count; k++) printf("%u %.7g ", best[k].class_index, (double)best[k].score);
            printf("\n");
        }"""
    lines = run(program(tmp_path, READ_OUTPUTS + classify, tmp_path / "m_model.c"), input=stored.tobytes()).stdout
    for line, limit in zip(lines.splitlines(), (0, 1, 8, 57, 400), strict=True):
        expected = head.decode([tensor.real(stored)], (1, 1), limit=limit)
        np.testing.assert_array_equal(numbers(line)[::2], expected.classes)
        np.testing.assert_allclose(numbers(line)[1::2], expected.scores, rtol=1e-5)
