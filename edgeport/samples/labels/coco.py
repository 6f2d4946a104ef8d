"""COCO's labels: one JSON file of pictures, categories and annotations."""

import json
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from edgeport.errors import BadSamples
from edgeport.samples import checks, pictures
from edgeport.samples.files import find_files, portable_path, read_text, readable_pictures
from edgeport.samples.labels.scenes import Scene, Scenes, Thing
from edgeport.samples.lazy import spread


def read_coco(path: Path, limit: int | None) -> Scenes:
    try:
        return _read(path, json.loads(read_text(path)), limit)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        reason = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise BadSamples(
            f"{path} is not a COCO annotation file: {reason}.",
            "It needs `images`, `categories`, and `annotations` that each have `image_id`, `category_id` and `bbox`.",
        ) from error


def _read(path: Path, content: dict[str, Any], limit: int | None) -> Scenes:
    names = {int(category["id"]): str(category["name"]).strip() for category in content["categories"]}
    things = defaultdict(list)
    for number, annotation in enumerate(content["annotations"], 1):
        try:
            things[str(annotation["image_id"])].append(_thing(annotation))
        except (TypeError, ValueError) as error:
            raise BadSamples(f"Annotation {number} of {path} is wrong: {error}.", "Correct or remove it.") from error
    locate = _locator(path)
    entries = {locate(portable_path(entry["file_name"])): entry for entry in spread(content["images"], limit)}
    if not any(picture.is_file() for picture in entries):
        raise BadSamples(
            f"None of the pictures that {path} lists is in its folder or the one above.",
            "Keep the pictures beside the file, or in a folder beside its own.",
        )
    sizes, skipped = readable_pictures(list(entries))
    scenes = []
    for picture, (width, height) in sizes.items():
        entry = entries[picture]
        size = int(entry.get("width") or width), int(entry.get("height") or height)
        scenes.append(Scene(picture, size, things[str(entry["id"])]))
    return Scenes(scenes, names, "coco", checks.about_pictures(sizes, skipped))


def _thing(annotation: dict[str, Any]) -> Thing:
    left, top, width, height = map(float, annotation["bbox"])
    outline = annotation.get("segmentation")
    if isinstance(outline, list):
        outline = [list(map(float, polygon)) for polygon in outline if len(polygon) >= 6]
    return Thing(
        int(annotation["category_id"]),
        (left, top, left + width, top + height),
        outline or None,
        list(map(float, annotation.get("keypoints") or ())) or None,
        float(annotation.get("area") or 0) or None,
        bool(int(annotation.get("iscrowd") or 0)),
    )


def _locator(path: Path) -> Callable[[Path], Path]:
    """COCO does not say where its pictures are. `annotations/instances_val2017.json` has them in `val2017/`."""
    here, above, split = path.parent, path.absolute().parent.parent, path.stem.rpartition("_")[2]
    folders = [here, here / "images", here / split, above / split, above / "images" / split, above / "images", above]

    @cache
    def by_name() -> dict[str, Path]:
        root = above if here.absolute().name.lower() in ("annotations", "labels") else here
        return {picture.name: picture for picture in find_files(root, pictures.SUFFIXES)}

    def locate(name: Path) -> Path:
        picture_path = next((folder / name for folder in folders if (folder / name).is_file()), None)
        return picture_path or by_name().get(name.name, here / name)

    return locate
