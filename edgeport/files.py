"""Write a set of files atomically, and provide temporary folders."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from edgeport.errors import UsageError


def write_files(folder: Path, files: Mapping[str, bytes], inputs: Iterable[Path] = ()) -> list[Path]:
    """Write `files`, by their relative paths, under `folder`. Any failure puts back what was there.

    A file that is one of `inputs` is refused.
    """
    paths = [folder / name for name in files]
    check_destination(folder, paths, inputs)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".edgeport-", dir=folder) as staging:
            for index, content in enumerate(files.values()):
                Path(staging, f"new{index}").write_bytes(content)
            with _lock():
                _swap_in(paths, Path(staging))
    except OSError as error:
        raise UsageError(
            f"Cannot write to {folder}: {error.strerror or error}.",
            "Free some space or choose another folder with -o; earlier files are as they were.",
        ) from error
    return paths


def check_destination(folder: Path, paths: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Reject a destination that `write_files` could not write, before any work is done."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, so results cannot go into it.", "Name a folder with -o.")
    existing_parent = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    if not os.access(existing_parent, os.W_OK):
        raise UsageError(f"Cannot write to {existing_parent}: it is read-only.", "Choose another folder with -o.")
    existing = [path for path in inputs if path.exists()]
    for path in paths:
        if path.is_dir():
            raise UsageError(f"{path} is a folder, where a file must go.", "Move it, or choose another folder with -o.")
        if path.exists() and any(map(path.samefile, existing)):
            raise UsageError(
                f"Writing {path} would overwrite the input.", "Choose another --name, or a folder with -o."
            )


@contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="edgeport-") as name:
            yield Path(name)
    except OSError as error:
        raise UsageError(
            f"Cannot write temporary files: {error.strerror or error}.",
            "Free some space, or name another folder for them in the variable TMPDIR.",
        ) from error


def _lock() -> AbstractContextManager[object]:
    """A lock against two runs mixing their files. It is held only for the renames, so one serves all a user's folders.

    Its file stays: deleting it would let a run that is waiting for it and a new one both go ahead.
    """
    from filelock import FileLock

    key = hashlib.sha256(bytes(Path.home())).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir(), f"edgeport-{key}.lock"))


def _swap_in(paths: list[Path], staging: Path) -> None:
    with ExitStack() as undo:
        for index, path in enumerate(paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            old = staging / f"old{index}"
            undo.callback(_restore, path, old, path.exists())
            if path.exists():
                path.replace(old)
            (staging / f"new{index}").replace(path)
        undo.pop_all()


def _restore(path: Path, old: Path, existed: bool) -> None:
    if old.exists():
        old.replace(path)
    elif not existed:
        path.unlink(missing_ok=True)
