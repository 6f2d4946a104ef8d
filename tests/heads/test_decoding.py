import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgeport.errors import UnreadableModel
from edgeport.heads import Classifier, head_from_json
from edgeport.heads.decode import draw_masks
from edgeport.heads.nms import nms


@given(st.integers(0, 1000), st.sampled_from([0.1, 0.45, 0.8]))
def test_nms_keeps_what_onnxruntime_keeps(seed, iou):
    rng = np.random.default_rng(seed)
    boxes = (rng.random((60, 2, 2)) * 20 + [[0], [20]]).reshape(60, 4).astype(np.float32)
    classes, scores = rng.integers(3, size=60), np.linspace(1, 0.1, 60, dtype=np.float32)
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        nms (float[1,60,4] boxes, float[1,3,60] scores) => (int64[n,3] kept)
        <int64 most = {{60}}, float iou = {{{iou}}}, float least = {{0.01}}>
        {{ kept = NonMaxSuppression(boxes, scores, most, iou, least) }}""")
    fed = {"boxes": boxes[None], "scores": (scores * (classes == np.arange(3)[:, None]))[None]}
    expected = sorted(onnxruntime.InferenceSession(model.SerializeToString()).run(None, fed)[0][:, 2])
    assert nms(boxes, classes, None, iou, 100).tolist() == expected
    assert nms(boxes, classes, None, iou, 3).tolist() == expected[:3]


def test_oriented_overlap_is_one_minus_the_hellinger_distance():
    boxes, angles = np.array([[-6.0, -2, 6, 2], [-4, -2, 6, 4]]), np.array([0.3, 0.9])
    points = np.stack(np.meshgrid(*[np.linspace(-25, 25, 251)] * 2), axis=-1)
    densities = []
    for box, angle in zip(boxes, angles, strict=True):
        own_axes = (points - (box[:2] + box[2:]) / 2) @ [
            [np.cos(angle), -np.sin(angle)],
            [np.sin(angle), np.cos(angle)],
        ]
        density = np.exp(-(own_axes**2 * 6 / (box[2:] - box[:2]) ** 2).sum(axis=-1))
        densities.append(density / density.sum())
    overlap = 1 - np.sqrt(1 - np.sqrt(densities[0] * densities[1]).sum())
    assert [len(nms(boxes, np.zeros(2), angles, overlap + step, 9)) for step in (-0.002, 0.002)] == [1, 2]


def test_masks_are_pillows_enlargement_inside_the_box():
    rng = np.random.default_rng(0)
    prototypes, coefficients = rng.standard_normal((8, 12, 4), np.float32), rng.standard_normal((2, 4), np.float32)
    masks = draw_masks(prototypes, coefficients, np.array([[4.0, 2, 30, 99], [-9, -9, -2, 5]]), (32, 48))
    enlarged = np.asarray(Image.fromarray(prototypes @ coefficients[0]).resize((48, 32), Image.BILINEAR))
    expected = np.zeros((2, 32, 48), bool)
    expected[0, 2:, 4:30] = enlarged[2:, 4:30] > 0
    np.testing.assert_array_equal(masks, expected)


def test_records():
    head = Classifier(names=("a", "b"), class_ids=(7, 2), function="softmax")
    assert head_from_json(head.to_json()) == head
    with pytest.raises(UnreadableModel, match="damaged"):
        head_from_json({"task": "detect", "names": []})
