"""YOLO's labels: a text file for each picture, with a line of fractions for each object."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.samples import checks
from edgeport.samples.files import find_files, read_text, readable_pictures
from edgeport.samples.labels.scenes import Scene, Scenes, Thing

# COCO's keypoint metric needs an object's area; a person fills about this much of a box.
_FILLED = 0.53
_FORMAT = "Each line is `class cx cy w h` or `class x1 y1 x2 y2 x3 y3 ...`, as fractions of the picture, with spaces."


def label_files(pictures: Sequence[Path]) -> dict[Path, Path]:
    """Each picture's labels, if it has any: under `labels` in place of `images`, or beside it."""

    @cache
    def texts_for(folder: Path) -> dict[str, Path]:
        parts = folder.absolute().parts
        folders = [folder, folder / "labels", folder.absolute().parent / "labels"]
        if levels := [level for level, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]:
            folders += (Path(*parts[: levels[-1]], name, *parts[levels[-1] + 1 :]) for name in ("Labels", "labels"))
        return {text.stem: text for place in folders for text in find_files(place, (".txt",), recursive=False)}

    return {picture: text for picture in pictures if (text := texts_for(picture.parent).get(picture.stem))}


def read_yolo(pictures: Sequence[Path], labels: dict[Path, Path], names: dict[int, str], keypoints: int) -> Scenes:
    """`keypoints` is how many an object has, if any: their line can be as long as a polygon's."""
    sizes, skipped = readable_pictures(pictures)
    scenes = [
        Scene(picture, size, _read_things(labels[picture], size, keypoints) if picture in labels else [])
        for picture, size in sizes.items()
    ]
    unlabelled = [picture for picture in sizes if picture not in labels]
    findings = [*checks.about_pictures(sizes, skipped), *checks.unlabelled_pictures(unlabelled, len(scenes))]
    return Scenes(scenes, names, "model", findings)


def _read_things(path: Path, size: tuple[int, int], keypoints: int) -> list[Thing]:
    things = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if fields := line.partition("#")[0].split():
            try:
                things.append(_thing([float(field) for field in fields], size, keypoints))
            except ValueError as error:
                raise BadSamples(f"Line {number} of {path} is not a YOLO label: {error}.", _FORMAT) from error
    return things


def _thing(numbers: list[float], size: tuple[int, int], keypoints: int) -> Thing:
    label, values = numbers[0], np.array(numbers[1:])
    if label < 0 or not label.is_integer():
        raise ValueError(f"its class, {label:g}, is not a whole number from 0")
    extra = len(values) - 4
    is_pose = keypoints > 0 and extra in (2 * keypoints, 3 * keypoints)
    is_polygon = not is_pose and extra >= 2 and extra % 2 == 0
    # A fifth value is the confidence that labelling by a model leaves. Keypoints that nobody asked for come in threes.
    if not (is_pose or is_polygon or extra in (0, 1) or (extra > 0 and extra % 3 == 0)):
        raise ValueError(f"it has {len(numbers)} values")
    positions = values if is_polygon else values[:4]
    if not (np.isfinite(values).all() and np.abs(positions - 0.5).max() <= 1):
        raise ValueError(f"{positions[np.abs(positions - 0.5).argmax()]:g} is not a fraction of the picture's size")
    points = positions.reshape(-1, 2) * size
    if is_polygon:
        return Thing(int(label), (*points.min(0), *points.max(0)), outline=[points.ravel().tolist()])
    centre, sides = points
    box = (*(centre - sides / 2), *(centre + sides / 2))
    if not is_pose:
        return Thing(int(label), box)
    joints = values[4:].reshape(keypoints, -1)
    visibility = joints[:, 2] if joints.shape[1] == 3 else 2 * (joints > 0).any(axis=1)
    placed = np.column_stack([joints[:, :2] * size, visibility]).ravel().tolist()
    return Thing(int(label), box, keypoints=placed, area=_FILLED * float(sides.prod()))
