"""Train the demo detector, and write models/shapes.onnx and calib/shapes/. Needs the `train` dependency group."""

import argparse
from pathlib import Path

import numpy as np
import onnx
import torch
from shapes_network import BINS, STRIDES, Detector
from shapes_pictures import NAMES, draw_scene, write_samples
from torch.nn import functional

ROOT = Path(__file__).resolve().parents[1]
SIZE = 128
BATCH = 16
MOST_SHAPES = 8
CELLS_PER_SHAPE = 8


def training_batch(rng):
    """New letterboxed scenes, and their shapes as [batch, shapes, 5], padded with empty boxes."""
    images = np.full((BATCH, SIZE, SIZE, 3), 114, np.uint8)
    truth = np.zeros((BATCH, MOST_SHAPES, 5), np.float32)
    for image, shapes in zip(images, truth, strict=True):
        width, height = rng.permutation([SIZE, rng.choice([SIZE, SIZE, SIZE * 3 // 4])])
        left, top = (SIZE - width) // 2, (SIZE - height) // 2
        image[top : top + height, left : left + width], rows = draw_scene(rng, width, height)
        shapes[: len(rows)] = rows + np.array([0, left, top, left, top])
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255, torch.from_numpy(truth)


def overlap(first, second):
    """Intersection over union of boxes along the last axis."""
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = sides.clamp(min=0).prod(-1)
    areas = sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (first, second))
    return shared / (areas - shared + 1e-6)


@torch.no_grad()
def assign(boxes, scores, points, truth):
    """Give each shape the cells inside it that already predict it best. Returns each cell's shape and its weight."""
    wanted = truth[:, :, None, 1:]
    inside = ((points > wanted[..., :2]) & (points < wanted[..., 2:])).all(-1)
    fits = overlap(boxes[:, None], wanted) * inside
    merit = scores.gather(1, truth[..., :1].long().expand_as(fits)).sqrt() * fits**4
    merit *= merit >= merit.topk(CELLS_PER_SHAPE).values[..., -1:]
    merit *= fits.amax(-1, keepdim=True) / (merit.amax(-1, keepdim=True) + 1e-12)
    weights, owners = merit.max(1)
    return truth.gather(1, owners[..., None].expand(-1, -1, 5)), weights


def loss(model, images, truth):
    sides, classes = model.logits(images)
    points, strides = (model.centres * model.strides).mT, model.strides.T
    boxes = torch.cat(model.corners(sides), 1).mT * strides
    shapes, weights = assign(boxes, classes.sigmoid(), points, truth)

    wanted_scores = functional.one_hot(shapes[..., 0].long(), len(NAMES)) * weights[..., None]
    class_loss = functional.binary_cross_entropy_with_logits(classes.mT, wanted_scores, reduction="sum")
    used = weights > 0
    box_loss = 1 - overlap(boxes[used], shapes[used][:, 1:])
    # A distance between two bins is taught as a mixture of them.
    distances = (torch.cat([points - shapes[..., 1:3], shapes[..., 3:] - points], -1) / strides)[used]
    mixture = (1 - (distances.clamp(0, BINS - 1)[..., None] - torch.arange(BINS)).abs()).clamp(min=0)
    bin_loss = -(sides.permute(0, 3, 1, 2)[used].log_softmax(-1) * mixture).sum(-1).mean(-1)
    return (class_loss + ((5 * box_loss + bin_loss) * weights[used]).sum()) / weights.sum()


def train(steps):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model = Detector(len(NAMES), SIZE).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        optimiser.zero_grad()
        error = loss(model, *training_batch(rng))
        error.backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {error.item():.2f}", flush=True)
    return model.to(memory_format=torch.contiguous_format).eval()


def export(model, path):
    """As YOLO's own exporters do: opset 17, with the classes' names as metadata."""
    example = (torch.zeros(1, 3, SIZE, SIZE),)
    torch.onnx.export(
        model, example, path, input_names=["images"], output_names=["output0"], opset_version=17, dynamo=False
    )
    exported = onnx.load(path)
    metadata = {"task": "detect", "stride": max(STRIDES), "imgsz": [SIZE, SIZE], "names": dict(enumerate(NAMES))}
    onnx.helper.set_model_props(exported, {key: str(value) for key, value in metadata.items()})
    onnx.save(exported, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2500)
    export(train(parser.parse_args().steps), ROOT / "models" / "shapes.onnx")
    write_samples(ROOT / "calib" / "shapes", count=48, seed=1)
