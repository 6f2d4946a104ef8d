"""Average precision for a detector that finds centres and no sizes: a hit lies inside a labelled box."""

from collections import defaultdict

import numpy as np

from edgeport.manifest import Json


def centre_precision(ground_truth: list[Json], predictions: list[Json]) -> dict[int, float]:
    """Each labelled class's average precision in percent, from COCO's annotations and results."""

    def of_class(rows: list[Json], index: int) -> list[Json]:
        return [row for row in rows if row["category_id"] == index]

    classes = sorted({truth["category_id"] for truth in ground_truth if not truth["iscrowd"]})
    return {index: _average_precision(of_class(ground_truth, index), of_class(predictions, index)) for index in classes}


def _average_precision(ground_truth: list[Json], predictions: list[Json]) -> float:
    """Best first, each prediction takes the nearest free object around it. One inside a crowd is left out."""
    free, hits = defaultdict(list), []
    for truth in ground_truth:
        free[truth["image_id"]].append(truth)
    for prediction in sorted(predictions, key=lambda row: -row["score"]):
        point, in_picture = _centre(prediction), free[prediction["image_id"]]
        around = [truth for truth in in_picture if _holds(truth, point)]
        if objects := [truth for truth in around if not truth["iscrowd"]]:
            in_picture.remove(min(objects, key=lambda truth: abs(_centre(truth) - point)))
        if objects or not around:
            hits.append(bool(objects))
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return 100 * float(envelope @ np.array(hits, float)) / sum(not truth["iscrowd"] for truth in ground_truth)


def _centre(row: Json) -> complex:
    left, top, width, height = row["bbox"]
    return complex(left + width / 2, top + height / 2)


def _holds(row: Json, point: complex) -> bool:
    left, top, width, height = row["bbox"]
    return bool(left <= point.real <= left + width and top <= point.imag <= top + height)
