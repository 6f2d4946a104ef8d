"""Masks from prototypes of any size, type and order, in boxes of any place."""

from dataclasses import replace

import numpy as np
import pytest

from edgeport.graph import Tensor
from edgeport.heads.decode import draw_masks
from edgeport.heads.record import Prototypes, View
from tests.firmware.costs import scene
from tests.firmware.harness import program, run, sources_for_ports
from tests.firmware.test_decoding import INPUT, READ_OUTPUTS

DRAW = """
    edgeport_detection box = {0, 0, 0, 0, 0, 0, 0, 0, 0};
    for (; fread(&box, 4 * sizeof(float), 1, stdin) == 1; box.row++) {
        uint8_t mask[M_MASK_SIZE];
        m_mask(outputs, &box, mask);
        fwrite(mask, sizeof mask, 1, stdout);
    }"""


@pytest.mark.parametrize(
    ("grid", "dtype", "channels_first"), [((23, 13), "int8", True), ((90, 70), "int16", False)], ids=["coarse", "fine"]
)
def test_masks_are_pythons(grid, dtype, channels_first, tmp_path):
    random, cells = np.random.default_rng(0), grid[0] * grid[1]
    head, tensors, stored = scene(64, 2, dtype=dtype, extra="mask")
    view = View(len(tensors) - 1, 32, 0, *((1, 0, cells) if channels_first else (32, 0, 1)))
    head = replace(head, size=(64, 61), prototypes=Prototypes(grid, view))
    tensors[-1] = Tensor("prototypes", (cells * 32,), dtype, quant=tensors[-1].quant)
    stored[-1] = random.integers(-128, 128, cells * 32).astype(dtype)
    boxes = np.sort(random.uniform(-15, 80, (64, 2, 2)), axis=1).reshape(-1, 4).astype(np.float32)
    sources_for_ports(tmp_path, INPUT, tensors, head)
    given = b"".join(values.tobytes() for values in (*stored, boxes))
    output = run(program(tmp_path, READ_OUTPUTS + DRAW, tmp_path / "m_model.c"), input=given).stdout

    real = [tensor.real(values) for tensor, values in zip(tensors, stored, strict=True)]
    expected = draw_masks(view.read(real, cells).reshape(*grid, -1), head.rows(real).extras[:64], boxes, head.size)
    assert expected.sum() > 10_000 and output == np.packbits(expected, axis=2).tobytes()
