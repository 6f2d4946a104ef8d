"""Pascal VOC's labels: an XML file for each picture."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from edgeport.errors import BadSamples
from edgeport.samples import checks
from edgeport.samples.files import find_files, readable_pictures
from edgeport.samples.labels.scenes import Scene, Scenes, Thing


def annotation_files(pictures: Sequence[Path]) -> dict[Path, Path]:
    """Each picture's annotation, if it has one: beside it, or in a folder such as `Annotations` beside its own."""

    @cache
    def files_for(folder: Path) -> dict[str, Path]:
        nearby = (place for parent in (folder.absolute().parent, folder) for place in sorted(parent.iterdir()))
        folders = [place for place in nearby if place.name.lower() in ("annotations", "labels", "xmls")]
        return {file.stem: file for place in (*folders, folder) for file in find_files(place, (".xml",), False)}

    return {picture: file for picture in pictures if (file := files_for(picture.parent).get(picture.stem))}


def read_voc(pictures: Sequence[Path], annotations: dict[Path, Path]) -> Scenes:
    sizes, skipped = readable_pictures(pictures)
    read = {
        picture: _read(annotations[picture], size) if picture in annotations else (size, [])
        for picture, size in sizes.items()
    }
    names = sorted({name for _, things in read.values() for name, _ in things})
    scenes = [
        Scene(picture, size, [replace(thing, label=names.index(name)) for name, thing in things])
        for picture, (size, things) in read.items()
    ]
    unlabelled = [picture for picture in sizes if picture not in annotations]
    findings = [*checks.about_pictures(sizes, skipped), *checks.unlabelled_pictures(unlabelled, len(scenes))]
    return Scenes(scenes, dict(enumerate(names)), "alphabet", findings)


def _read(path: Path, size: tuple[int, int]) -> tuple[tuple[int, int], list[tuple[str, Thing]]]:
    try:
        root = ElementTree.parse(path).getroot()
        width, height = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
        things = []
        for element in root.findall("object"):
            left, top, right, bottom = (float(_text(element, f"bndbox/{k}")) for k in ("xmin", "ymin", "xmax", "ymax"))
            difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
            things.append((_text(element, "name"), Thing(0, (left, top, right, bottom), ignored=difficult)))
    except (ElementTree.ParseError, ValueError, OSError) as error:
        raise BadSamples(f"{path} is not a Pascal VOC annotation: {error}.", "Correct or remove it.") from error
    return (width, height) if width and height else size, things


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := (element.findtext(path) or "").strip()):
        raise ValueError(f"an object has no {path}")
    return text
