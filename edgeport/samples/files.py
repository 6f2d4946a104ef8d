"""Find sample files in folders, skipping clutter and unreadable pictures."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeport.errors import BadSamples
from edgeport.samples.pictures import picture_size


@dataclass(frozen=True)
class Skipped:
    """A file that was left out, and why."""

    path: Path
    reason: str


def require_exists(path: Path) -> Path:
    if not path.exists():
        raise BadSamples(f"{path} does not exist.", "Check the path.")
    return path


def portable_path(text: str) -> Path:
    """A path out of a file that may have been written on Windows."""
    return Path(text.strip().replace("\\", "/"))


def is_clutter(name: str) -> bool:
    """What file managers, archivers and notebooks leave behind, such as `.DS_Store` and `._photo.jpg`."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def find_files(folder: Path, suffixes: Collection[str], recursive: bool = True) -> list[Path]:
    """Files with one of the lower-case `suffixes`, in any letter case, in an order that no platform changes."""
    paths: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if recursive and not is_clutter(name))
        paths += (Path(parent, name) for name in names if not is_clutter(name))
    return sorted((path for path in paths if path.suffix.lower() in suffixes), key=lambda path: path.parts)


def readable_pictures(paths: Sequence[Path]) -> tuple[dict[Path, tuple[int, int]], list[Skipped]]:
    """Each picture's width and height, with those that cannot be decoded set aside. None left is an error."""
    good, skipped = {}, []
    for path in paths:
        try:
            good[path] = picture_size(path)
        except BadSamples as error:
            skipped.append(Skipped(path, error.message.removeprefix(f"{path} ").replace(str(path), path.name)))
    if skipped and not good:
        others = f" Nor can the other {len(skipped) - 1}." if len(skipped) > 1 else ""
        raise BadSamples(
            f"{skipped[0].path} {skipped[0].reason}{others}", "Give pictures that an image viewer can open."
        )
    return good, skipped


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadSamples(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
    except OSError as error:
        raise BadSamples(f"{path} cannot be read: {error.strerror}.", "Check the path.") from error
