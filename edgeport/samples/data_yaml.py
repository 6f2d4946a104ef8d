"""Ultralytics' `data.yaml`: where a data set's splits are, and what its classes are called."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeport.errors import BadSamples
from edgeport.samples import pictures
from edgeport.samples.files import find_files, portable_path, read_text

SUFFIXES = (".yaml", ".yml")
SPLITS = ("val", "test", "train")
"""In the order in which they are wanted for scoring."""


@dataclass(frozen=True)
class DataYaml:
    path: Path
    fields: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "DataYaml":
        import yaml

        try:
            # Every scalar stays text: classes are called "no", "on" and "007".
            fields = yaml.load(read_text(path), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise BadSamples(f"{path} is not valid YAML: {' '.join(str(error).split())}.", "Correct it.") from error
        if not isinstance(fields, dict):
            raise BadSamples(f"{path} is not a data set's description.", "It needs `train:` or `val:` and `names:`.")
        return cls(path, fields)

    @property
    def names(self) -> dict[int, str]:
        """Class names by number, from a list or a map."""
        names = self.fields.get("names") or []
        if isinstance(names, list):
            return dict(enumerate(map(str, names)))
        if isinstance(names, dict) and all(number.isdecimal() for number in names):
            return {int(number): str(name) for number, name in names.items()}
        raise BadSamples(f"`names` in {self.path} is not a list or a map from numbers.", "Write it as `0: person`.")

    @property
    def keypoints(self) -> int:
        """How many each object has, from `kpt_shape`; 0 without it."""
        count = next(iter(self.fields.get("kpt_shape") or ()), "")
        return int(count) if str(count).isdecimal() else 0

    def pictures(self, splits: Sequence[str]) -> list[Path]:
        """The pictures of the first of `splits` that is on this computer."""
        listed = {split: self.fields[split] for split in splits if self.fields.get(split)}
        for places in map(self.places, listed):
            if all(places) and (paths := [path for place in places if place for path in _pictures_at(place)]):
                return paths
        if not listed:
            raise BadSamples(f"{self.path} has no `{splits[0]}:` entry.", "Add one that names a folder of pictures.")
        tried = ", ".join(f"`{split}: {entries}`" for split, entries in listed.items())
        raise BadSamples(
            f"{self.path} leads to no pictures ({tried}).",
            "Make `path:` the data set's folder, relative to this file, or give the folder of pictures itself.",
        )

    def places(self, split: str) -> list[Path | None]:
        """A split's folders and lists of pictures; None for one that is not on this computer."""
        entries = self.fields.get(split) or []
        return [self._locate(str(entry)) for entry in (entries if isinstance(entries, list) else [entries])]

    def _locate(self, entry: str) -> Path | None:
        """`path:` often names another computer's folder, and Roboflow starts its entries with a spurious `../`."""
        here, relative = self.path.parent, portable_path(entry)
        root = portable_path(str(self.fields.get("path") or "."))
        candidates = [here / root / relative, here / relative, root / relative]
        if relative.parts[:1] == ("..",):
            candidates.insert(0, here.joinpath(*relative.parts[1:]))
        return next((candidate for candidate in candidates if candidate.exists()), None)


def find_description(folder: Path) -> Path | None:
    """The YAML file directly in a folder that describes its data: `data.yaml`, or the only one there is."""
    files = find_files(folder, SUFFIXES, recursive=False)
    usual = [file for file in files if file.stem.lower() in ("data", "dataset")]
    if usual or (len(files) == 1 and "names:" in read_text(files[0])):
        return (usual or files)[0]
    return None


def names_above(folder: Path) -> dict[int, str]:
    """The class names of the data set that has a split in this folder, if its `data.yaml` is close above."""
    folder = folder.resolve()
    for parent in folder.parents[:2]:
        with suppress(BadSamples):
            if path := find_description(parent):
                description = DataYaml.read(path)
                places = (place.resolve() for split in SPLITS for place in description.places(split) if place)
                if any(place.is_relative_to(folder) for place in places):
                    return description.names
    return {}


def _pictures_at(place: Path) -> list[Path]:
    """A split is a folder, or a text file that lists pictures."""
    if place.is_dir():
        return find_files(place, pictures.SUFFIXES)
    return [place.parent / portable_path(line) for line in read_text(place).splitlines() if line.strip()]
