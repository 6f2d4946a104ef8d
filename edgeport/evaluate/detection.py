"""A detector's mAP by COCO's metric: boxes, and masks or keypoints where model and labels both have them."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgeport.errors import BadSamples
from edgeport.evaluate.centres import centre_precision
from edgeport.evaluate.pictures import corners, mask_in_picture, to_picture, without_masks
from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.scores import ClassScore, Scores
from edgeport.findings import Observation, rule
from edgeport.graph import Array
from edgeport.heads import Detections, Detector
from edgeport.heads.keypoints import COCO_KEYPOINTS
from edgeport.manifest import Json
from edgeport.progress import Progress
from edgeport.samples import Placement, from_pictures
from edgeport.samples.labels import Scene, Thing, match_classes, read_scenes

_SCORE, _IOU, _MAX_DETECTIONS = 0.001, 0.7, 300
_MAX_MASKS = 100


@rule("info")
def boxes_only(task: str) -> Iterator[Observation]:
    """The model finds masks or keypoints, and the labels have none, so only its boxes are scored.

    COCO JSON files carry both. YOLO labels carry masks as polygons, and keypoints after the box.
    """
    what = "masks" if task == "segment" else "keypoints like the model's"
    yield Observation(f"The labels have no {what}, so only boxes are scored.", "Give --data labels that have them.")


def score_detector(model: Predictor, head: Detector, data: Path, limit: int | None, progress: Progress) -> Scores:
    empty_set = from_pictures([], model.input_spec)
    extra, first = head.extra, head.levels[0].extra
    points = first.count // extra.dimensions if extra and first and head.task == "pose" else 0
    labelled = read_scenes(data, points, limit)
    objects = [thing for scene in labelled.scenes for thing in scene.things if not thing.ignored]
    if not objects:
        raise BadSamples(f"The labels of {data} hold no objects.", "Give data with at least one labelled object.")
    used = {thing.label for thing in objects}
    classes, class_findings = match_classes(used, labelled.names, labelled.numbering, head.names, head.class_ids)
    findings = [*labelled.findings, *empty_set.findings, *class_findings]
    objects = [thing for thing in objects if thing.label in classes]
    with_masks = head.task == "segment" and any(thing.outline for thing in objects)
    with_points = points > 0 and any(_labelled_points(thing, points) for thing in objects)
    if head.task in ("segment", "pose") and not (with_masks or with_points):
        findings += boxes_only(head.task)

    ground_truth: list[Json] = []
    predictions: list[Json] = []
    decoder = head if with_masks else without_masks(head)
    iou = head.selection.iou if head.centres_only else _IOU
    max_detections = _MAX_MASKS if with_masks else _MAX_DETECTIONS
    results = model.on_pictures([scene.path for scene in labelled.scenes], progress)
    for number, (scene, (outputs, placement)) in enumerate(zip(labelled.scenes, results, strict=True)):
        detections = decoder.decode(outputs, model.size, score=_SCORE, iou=iou, limit=max_detections, every_class=True)
        predictions += _coco_predictions(number, detections, placement.for_size(scene.size))
        known = (thing for thing in scene.things if thing.label in classes)
        ground_truth += (_coco_annotation(number, classes[thing.label], thing, points) for thing in known)

    counts = Counter(classes[thing.label] for thing in objects)
    if head.centres_only:
        by_class = centre_precision(ground_truth, predictions)
        rows = [ClassScore(head.names[index], counts[index], score) for index, score in by_class.items()]
        mean = float(np.mean(list(by_class.values())))
        return Scores(samples=len(labelled.scenes), metrics={"centre_map": mean}, classes=rows, findings=findings)

    # The IoU of oriented boxes is that of their polygons.
    kinds = {"": "segm" if head.task == "obb" else "bbox"}
    kinds |= {"mask_": "segm"} if with_masks else {"keypoint_": "keypoints"} if with_points else {}
    metrics: dict[str, float] = {}
    precisions = {}
    for prefix, iou_type in kinds.items():
        precisions[prefix] = _average_precision(labelled.scenes, ground_truth, predictions, iou_type, points)
        table = np.array(list(precisions[prefix].values()))
        metrics |= {f"{prefix}map": float(table.mean()), f"{prefix}map50": float(table[:, 0].mean())}
    rows = [ClassScore(head.names[index], counts[index], float(row.mean())) for index, row in precisions[""].items()]
    return Scores(samples=len(labelled.scenes), metrics=metrics, classes=rows, findings=findings)


def _labelled_points(thing: Thing, points: int) -> int:
    fits = thing.keypoints and len(thing.keypoints) == 3 * points
    return sum(visibility > 0 for visibility in thing.keypoints[2::3]) if thing.keypoints and fits else 0


def _coco_annotation(image: int, category: int, thing: Thing, points: int) -> Json:
    left, top, right, bottom = map(float, thing.box)
    labelled = _labelled_points(thing, points)
    return {
        "image_id": image,
        "category_id": category,
        "bbox": [left, top, right - left, bottom - top],
        "area": thing.area or (right - left) * (bottom - top),
        "iscrowd": int(thing.ignored),
        "segmentation": thing.outline or [[left, top, right, top, right, bottom, left, bottom]],
        "keypoints": thing.keypoints if labelled else [0.0] * (3 * points),
        "num_keypoints": labelled,
    }


def _coco_predictions(image: int, detections: Detections, placement: Placement) -> Iterator[Json]:
    from faster_coco_eval import mask as run_lengths

    in_picture = to_picture(detections, placement)
    rows = zip(in_picture.boxes.tolist(), detections.scores.tolist(), detections.classes.tolist(), strict=True)
    for index, ((left, top, right, bottom), score, class_index) in enumerate(rows):
        width, height = right - left, bottom - top
        prediction = {"image_id": image, "category_id": class_index, "score": score}
        prediction |= {"bbox": [left, top, width, height], "area": abs(width * height)}
        if detections.masks is not None:
            mask = mask_in_picture(detections.masks[index], placement)
            prediction["segmentation"] = run_lengths.encode(np.asfortranarray(mask, np.uint8))
        if detections.angles is not None:
            rotated = placement.to_picture(corners(detections.boxes[index], detections.angles[index]))
            prediction["segmentation"] = [np.clip(rotated, -1e4, 1e5).ravel().tolist()]
        if in_picture.keypoints is not None:
            prediction["keypoints"] = in_picture.keypoints[index].ravel().tolist()
        yield prediction


def _average_precision(
    scenes: list[Scene], ground_truth: list[Json], predictions: list[Json], iou_type: str, points: int
) -> dict[int, Array]:
    """For each labelled class, its average precision at each of the ten IoU thresholds from 0.5 to 0.95."""
    from faster_coco_eval import COCO, COCOeval_faster

    classes = sorted({truth["category_id"] for truth in ground_truth})
    images = [{"id": number, "width": s.size[0], "height": s.size[1]} for number, s in enumerate(scenes)]

    def data_set(annotations: list[Json]) -> Any:
        numbered = [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)]
        return COCO({"images": images, "categories": [{"id": index} for index in classes], "annotations": numbered})

    sigmas = [1 / points] * points if iou_type == "keypoints" and points != len(COCO_KEYPOINTS) else None
    coco_eval = COCOeval_faster(data_set(ground_truth), data_set(predictions), iou_type, kpt_oks_sigmas=sigmas)
    coco_eval.params.areaRng, coco_eval.params.areaRngLbl = [[0, 1e12]], ["all"]
    coco_eval.params.maxDets = coco_eval.params.maxDets[-1:]
    try:
        coco_eval.evaluate()
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise BadSamples(
            f"The labels cannot be scored: {error!r}.", "Check that each `segmentation` is polygons or COCO's RLE."
        ) from error
    coco_eval.accumulate()
    table = 100 * np.asarray(coco_eval.eval["precision"])[..., 0, 0].mean(axis=1)
    return {index: row for index, row in zip(classes, table.T, strict=True) if row.min() >= 0}
