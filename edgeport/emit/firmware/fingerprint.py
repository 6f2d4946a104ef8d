"""A digest of all that a conversion depends on, by which Make and CMake tell whether to run it again."""

import hashlib
import os
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from edgeport.errors import BadSamples
from edgeport.options import names_a_path


def fingerprint(arguments: Sequence[str], output: Path) -> str:
    """Covers the versions, the command line, and the name, size and time of each file that it leads to."""
    options = [word.partition("=")[0] for word in arguments]
    values = [word.partition("=")[2] if word.startswith("--") else word for word in arguments]
    paths = [Path(value) for value in values if value]
    if "--config" not in options:
        paths.append(Path("edgeport.toml"))
    if "--calib" not in options and not any("calib" in _settings(path) for path in paths):
        paths.append(Path("calib"))
    words = [part for word in arguments for part in word.split("=", 1)]
    labelled = [Path(value) for flag, value in pairwise(words) if flag == "--data"]
    labelled += [inputs["data"] for inputs in map(_inputs, paths) if "data" in inputs]
    paths += [path for data in labelled for path in _companion_files(data, output)]
    files = [(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in _files(paths, output)]
    record = (version("edgeport"), version("ethos-u-vela"), list(arguments), files)
    return hashlib.sha256(ascii(record).encode()).hexdigest()[:16]


def _files(paths: list[Path], output: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Every file that the paths lead to. Missing or unreadable ones are left for the conversion to report."""
    pending, visited = list(paths), {os.path.realpath(output)}
    while pending:
        path = pending.pop()
        if (real := os.path.realpath(path)) in visited:
            continue
        visited.add(real)
        with suppress(OSError, BadSamples):
            if path.is_dir():
                pending += sorted(child for child in path.iterdir() if not child.name.startswith("."))
            else:
                yield path, path.stat()
                pending += _references(path)


def _references(path: Path) -> list[Path]:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        from edgeport.samples.data_yaml import SPLITS, DataYaml

        description = DataYaml.read(path)
        return [place for split in SPLITS for place in description.places(split) if place]
    if suffix in (".onnx", ".prototxt"):
        # External weights: NAME.onnx.data, NAME.onnx_data, NAME.caffemodel.
        return sorted(
            other
            for other in path.parent.iterdir()
            if other.name.startswith(f"{path.stem}.") or (suffix, other.suffix.lower()) == (".prototxt", ".caffemodel")
        )
    return list(_inputs(path).values())


def _companion_files(data: Path, output: Path) -> list[Path]:
    """The files of a data set outside its own path: its pictures' labels and masks, or the pictures of a COCO file."""
    from edgeport.samples.labels.masks import mask_files
    from edgeport.samples.labels.voc import annotation_files
    from edgeport.samples.labels.yolo import label_files
    from edgeport.samples.pictures import SUFFIXES

    is_coco = data.suffix.lower() == ".json"
    if is_coco:
        data = data.parent / ".." if data.absolute().parent.name.lower() in ("annotations", "labels") else data.parent
    pictures = [path for path, _ in _files([data], output) if path.suffix.lower() in SUFFIXES]
    with suppress(OSError, BadSamples):
        if is_coco:
            return pictures
        return [*(label_files(pictures) or annotation_files(pictures)).values(), *mask_files(pictures).values()]
    return []


def _inputs(path: Path) -> dict[str, Path]:
    """The paths that an edgeport.toml or a preset names, by key."""
    settings = {key.replace("-", "_"): value for key, value in _settings(path).items() if key != "output"}
    return {key: path.parent / str(value) for key, value in settings.items() if names_a_path(key, value)}


def _settings(path: Path) -> dict[str, object]:
    """The keys of an edgeport.toml or of a preset; empty for any other file."""
    if path.suffix.lower() == ".toml":
        with suppress(OSError, ValueError):
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    return {}
