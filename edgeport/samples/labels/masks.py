"""A segmenter's labels: for each picture, a PNG file whose values are class numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.findings import Finding
from edgeport.graph import Array
from edgeport.samples import checks, data_yaml, pictures
from edgeport.samples.files import find_files, readable_pictures
from edgeport.samples.labels.detection import listed_pictures
from edgeport.samples.lazy import spread

IGNORED = 255
_FOLDERS = ("masks", "mask", "segmentationclass", "gtfine", "labels", "annotations", "ann_dir", "gt")
_ENDINGS = ("_gtfine_labeltrainids", "_gtfine_labelids", "_mask", "_label", "_gt", "")
"""What a mask's name adds to its picture's, in order of preference."""
_VALIDATION = {"val", "valid", "validation"}
_LEVELS = 3
"""How far above a picture the folder may be that its mask's folder stands beside, as in `images/val/city/`."""
_CITYSCAPES_CLASSES = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
"""The ids of the 19 classes that Cityscapes scores."""


@dataclass(frozen=True)
class Masks:
    files: dict[Path, Path | None]
    """Each picture's mask. Either all have one or none has."""
    names: dict[int, str]
    """By label; empty if the data set does not name its classes."""
    mapping: dict[int, int]
    """The label for each stored value that is not its own label."""
    findings: list[Finding]


def find_masks(path: Path, limit: int | None = None) -> Masks:
    """At most `limit` pictures. Where some have masks, the others are left out, as VOC has masks for only a few."""
    images, description = listed_pictures(path)
    fields = description.fields if description else {}
    folders = (Path(str(fields["masks_dir"])).name.lower(), *_FOLDERS) if fields.get("masks_dir") else _FOLDERS
    masks = mask_files(images, folders)
    if path.is_dir() and not description:
        in_split = {image: mask for image, mask in masks.items() if _VALIDATION & _folders_of(image, path)}
        masks = in_split or masks
        # Masks that no picture claims, such as JPEG files, are not pictures to score.
        images = [image for image in images if _folders_of(image, path).isdisjoint(folders)] or images
    if not images:
        raise BadSamples(f"{path} holds no pictures.", "Give a data.yaml, or a folder of pictures and their masks.")
    sizes, skipped = readable_pictures(spread(list(masks) or images, limit))
    names = description.names if description else data_yaml.names_above(path)
    if len(names) == 1:  # Ultralytics names only the foreground of a binary mask.
        names = {0: "background", 1: next(iter(names.values()))}
    mapping = _mapping(fields.get("label_mapping"), path)
    if not mapping and any(mask.stem.lower().endswith("_gtfine_labelids") for mask in masks.values()):
        mapping = dict.fromkeys(range(IGNORED), IGNORED) | {old: new for new, old in enumerate(_CITYSCAPES_CLASSES)}
    findings = checks.about_pictures(sizes, skipped) + _about_missing_masks(images, masks)
    return Masks({image: masks.get(image) for image in sizes}, names, mapping, findings)


def _folders_of(image: Path, root: Path) -> set[str]:
    return {part.lower() for part in image.relative_to(root).parent.parts}


def _about_missing_masks(images: Sequence[Path], masks: Mapping[Path, Path]) -> list[Finding]:
    """Only pictures beside one with a mask count: another folder may be another split."""
    labelled, used = {image.parent for image in masks}, set(masks.values())
    missing = [each for each in images if each.parent in labelled and each not in masks and each.absolute() not in used]
    return checks.pictures_without_masks(missing, len(missing) + len(masks))


def read_mask(path: Path) -> Array:
    """[height, width] of uint8: the grey levels, or a palette's indices."""
    from PIL import Image

    pictures.picture_size(path)  # Raises if the file is unreadable or too large.
    with Image.open(path) as mask:
        values = np.asarray(mask)
    if values.ndim == 3 and values.shape[2] >= 3 and (values[..., 1:3] != values[..., :1]).any():
        raise BadSamples(
            f"The mask {path} holds colours, and not class numbers.",
            "Save each mask as a grey or palette PNG whose values are the classes, with 255 for pixels to ignore.",
        )
    return np.asarray(np.minimum(np.atleast_3d(values)[..., 0].astype(np.int32), IGNORED), np.uint8)


def mask_files(images: Sequence[Path], folder_names: Sequence[str] = _FOLDERS) -> dict[Path, Path]:
    """A mask is in a folder of masks that mirrors that of the pictures, or beside its picture."""

    @cache
    def mask_folders(parent: Path) -> list[Path]:
        inside = {child.name.lower(): child for child in parent.glob("*/")}
        return [inside[name] for name in folder_names if name in inside]

    @cache
    def candidates(folder: Path) -> list[dict[str, Path]]:
        places = [*mask_folders(folder)]
        for level in [folder, *folder.parents][:_LEVELS]:
            places += [other / folder.relative_to(level) for other in mask_folders(level.parent)]
        if any(level.name.lower() in folder_names and folder in places for level in (folder, *folder.parents)):
            return []  # This is itself a folder of masks.
        files = (find_files(place, (".png",), recursive=False) for place in (*places, folder))
        return [{file.stem.lower(): file for file in each} for each in files]

    masks = {}
    for image in images:
        stem, place = image.stem.lower().removesuffix("_leftimg8bit"), image.absolute()
        found = (files.get(stem + ending) for files in candidates(place.parent) for ending in _ENDINGS)
        if mask := next((file for file in found if file and file != place), None):
            masks[image] = mask
    used = set(masks.values())
    return {image: mask for image, mask in masks.items() if image.absolute() not in used}


def _mapping(entry: object, path: Path) -> dict[int, int]:
    """Ultralytics' `label_mapping`."""
    if not entry:
        return {}
    if isinstance(entry, dict) and all(old.lstrip("-").isdecimal() for old in entry):
        return {int(old): int(new) if str(new).isdecimal() else IGNORED for old, new in entry.items()}
    raise BadSamples(
        f"`label_mapping` of {path} is not a map from numbers.", "Write it as `7: 0` or `3: ignore_label`."
    )
