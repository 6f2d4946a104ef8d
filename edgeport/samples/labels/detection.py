"""Find a detector's labelled pictures, and tell which format their labels are in."""

from collections.abc import Sequence
from pathlib import Path

from edgeport.errors import BadSamples
from edgeport.samples import data_yaml, pictures
from edgeport.samples.files import find_files, read_text, require_exists
from edgeport.samples.labels.coco import read_coco
from edgeport.samples.labels.matching import read_names
from edgeport.samples.labels.scenes import Scenes
from edgeport.samples.labels.voc import annotation_files, read_voc
from edgeport.samples.labels.yolo import label_files, read_yolo
from edgeport.samples.lazy import spread

_KINDS = "Give a data.yaml, a COCO .json file, or a folder of pictures with YOLO .txt or Pascal VOC .xml labels."


def listed_pictures(path: Path) -> tuple[list[Path], data_yaml.DataYaml | None]:
    """The pictures of a `data.yaml`, a folder or one of VOC's `ImageSets`, and the description if there is one."""
    suffix = require_exists(path).suffix.lower()
    if path.is_dir():
        described = data_yaml.find_description(path)
        if described:
            return listed_pictures(described)
        images = find_files(path, pictures.SUFFIXES)
        # A VOC folder also holds each picture's segmentation maps.
        return [picture for picture in images if picture.parent.name == "JPEGImages"] or images, None
    if suffix in data_yaml.SUFFIXES:
        description = data_yaml.DataYaml.read(path)
        # Another split must not stand in for one that is listed and missing: training pictures flatter a model.
        return description.pictures([next(filter(description.fields.get, data_yaml.SPLITS), "val")]), description
    if suffix == ".txt" and path.absolute().parent.parent.name == "ImageSets":
        stems = {line.split()[0] for line in read_text(path).splitlines() if line.strip()}
        images = find_files(path.absolute().parents[2] / "JPEGImages", pictures.SUFFIXES)
        return [picture for picture in images if picture.stem in stems], None
    raise BadSamples(f"{path} is not labelled data for this model.", _KINDS)


def has_label_files(path: Path) -> bool:
    """Whether there are YOLO or COCO files for `read_scenes` to read."""
    return path.suffix.lower() == ".json" or bool(label_files(listed_pictures(path)[0]) or find_files(path, (".json",)))


def read_scenes(path: Path, keypoints: int = 0, limit: int | None = None) -> Scenes:
    """At most `limit` labelled pictures. `keypoints` is how many the model finds on an object."""
    if require_exists(path).suffix.lower() == ".json" and path.is_file():
        return read_coco(path, limit)
    images, description = listed_pictures(path)
    if description:
        return _read_pictures(description.path, images, description.names, description.keypoints or keypoints, limit)
    return _read_pictures(path, images, data_yaml.names_above(path) if path.is_dir() else {}, keypoints, limit)


def _read_pictures(
    origin: Path, images: Sequence[Path], names: dict[int, str], keypoints: int, limit: int | None
) -> Scenes:
    if labels := label_files(images):
        listed = next(iter(labels.values())).with_name("classes.txt")
        names = names or (dict(enumerate(read_names(listed))) if listed.is_file() else {})
        return read_yolo(spread(images, limit), labels, names, keypoints)
    if annotations := annotation_files(images):
        return read_voc(spread(images, limit), annotations)
    files = find_files(origin, (".json",))
    if len(files) == 1:
        return read_coco(files[0], limit)
    if files:
        raise BadSamples(f"{origin} holds {len(files)} .json files.", f"Name the one to use, such as {files[-1]}.")
    if not images:
        raise BadSamples(f"{origin} holds no pictures.", _KINDS)
    raise BadSamples(
        f"None of the {len(images)} pictures of {origin} has labels.",
        f"YOLO labels for images/{images[0].name} go in labels/{images[0].stem}.txt. {_KINDS}",
    )
