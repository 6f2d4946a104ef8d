"""Samples in `.npy` and `.npz` files, matched to a graph's inputs and read one at a time."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from math import prod
from pathlib import Path
from typing import IO

import numpy as np

from edgeport.errors import BadSamples
from edgeport.graph import Array, Shape, Tensor
from edgeport.graph.layout import image_shape
from edgeport.samples.lazy import Lazy, Sample

SUFFIXES = (".npy", ".npz")
LABEL_NAMES = ("y", "y_test", "y_val", "y_train", "labels", "label", "targets", "arr_1")
_INPUT_NAMES = ("x", "x_test", "x_val", "x_train", "images", "inputs", "input", "data", "samples", "arr_0")


@dataclass(frozen=True)
class Stored:
    """An array in a file. Only its header has been read."""

    path: Path
    member: str | None
    """Its file's name inside an `.npz`."""
    shape: Shape
    dtype: np.dtype[np.generic]
    fortran_order: bool
    start: int

    def __str__(self) -> str:
        return f"`{Path(self.member).stem}` in {self.path}" if self.member else str(self.path)

    def whole(self) -> Array:
        with _opened(self.path, self.member) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    def rows(self, count: int) -> Sequence[Array]:
        """The array as `count` flat parts. A compressed member cannot be mapped, so all are read as streams."""
        if self.fortran_order:
            return list(self.whole().reshape(count, -1))
        length = prod(self.shape) // count * self.dtype.itemsize

        @cache  # The member stays open, so that reading its rows in order inflates it once.
        def stream() -> IO[bytes]:
            with zipfile.ZipFile(self.path) as archive:
                return archive.open(str(self.member))

        def read(index: int) -> Array:
            with _reading(self.path):
                if self.member:
                    stream().seek(self.start + index * length)
                    content = stream().read(length)
                else:
                    content = np.fromfile(self.path, np.uint8, length, offset=self.start + index * length).tobytes()
                if len(content) < length:
                    raise EOFError("it is cut short")
                return np.frombuffer(content, self.dtype)

        return Lazy(range(count), read)


def list_arrays(path: Path) -> dict[str, Stored]:
    """A file's arrays by name; an `.npy` file's has the file's stem."""
    with _reading(path):
        if not zipfile.is_zipfile(path):
            return {path.stem: _describe(path, None)}
        with zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if name.endswith(".npy")]
    return {member.removesuffix(".npy"): _describe(path, member) for member in members}


def labels_in(path: Path) -> Stored | None:
    """An `.npz` file's array of labels, by its name."""
    members = {name.lower(): stored for name, stored in list_arrays(path).items() if stored.member}
    return next((members[name] for name in LABEL_NAMES if name in members), None)


def read_samples(paths: Sequence[Path], inputs: Sequence[Tensor]) -> Sequence[Sample]:
    """The samples of all files, in their stored type and in the inputs' shapes."""
    return read_named_samples(paths, inputs)[1]


def read_named_samples(paths: Sequence[Path], inputs: Sequence[Tensor]) -> tuple[Sequence[str], Sequence[Sample]]:
    """What messages call each sample, such as "sample 7 of calib.npy", and the samples."""
    files, labels = [list_arrays(path) for path in paths], [path.name for path in paths]
    if len(inputs) > 1 and all(len(arrays) == 1 for arrays in files):
        files, labels = [{name: stored for arrays in files for name, stored in arrays.items()}], [" and ".join(labels)]
    parts = [_samples_of(path, arrays, inputs) for path, arrays in zip(paths, files, strict=False)]
    starts = np.cumsum([0, *map(len, parts)])

    def locate(index: int) -> tuple[int, int]:
        part = int(np.searchsorted(starts, index, side="right")) - 1
        return part, index - int(starts[part])

    def name(part: int, row: int) -> str:
        return labels[part] if len(parts[part]) == 1 else f"sample {row} of {labels[part]}"

    places = Lazy(range(starts[-1]), locate)
    return Lazy(places, lambda place: name(*place)), Lazy(places, lambda place: parts[place[0]][place[1]])


def _samples_of(path: Path, arrays: Mapping[str, Stored], inputs: Sequence[Tensor]) -> Sequence[Sample]:
    columns = [column(choose(path, arrays, tensor, len(inputs) == 1), tensor) for tensor in inputs]
    count = max(map(len, columns))
    if any(len(values) not in (1, count) for values in columns):
        counts = ", ".join(f"{len(values)} for {tensor.name}" for tensor, values in zip(inputs, columns, strict=True))
        raise BadSamples(f"{path} has unequal numbers of samples: {counts}.", "Give each input as many, or just one.")
    return Lazy(range(count), lambda index: [values[index % len(values)] for values in columns])


def named_for(tensor: Tensor, arrays: Mapping[str, Stored]) -> Stored | None:
    """The array that has the input's name."""
    return arrays.get(tensor.name) or arrays.get(tensor.plain_name)


def fits(stored: Stored, tensor: Tensor) -> bool:
    """Whether the array has the shape of one or more samples of the input."""
    return _arrangement(stored.shape, tensor.shape) is not None


def choose(path: Path, arrays: Mapping[str, Stored], tensor: Tensor, only_input: bool) -> Stored:
    """The array for an input: by the input's name, else by a usual name such as `x`, else the only candidate."""
    if named := named_for(tensor, arrays):
        return named
    fitting = [stored for stored in arrays.values() if fits(stored, tensor)]
    if only_input:
        usual = [stored for usual_name in _INPUT_NAMES for name, stored in arrays.items() if name.lower() == usual_name]
        if usual or len(fitting) == 1 or len(arrays) == 1:
            return (usual or fitting or list(arrays.values()))[0]
    held = ", ".join(f"`{name}` {list(stored.shape)}" for name, stored in arrays.items()) or "nothing"
    raise BadSamples(
        f"{path} has no array for the input `{tensor.name}` {list(tensor.shape)}; it holds {held}.",
        "Save one array for each input under the input's name: np.savez(path, **{name: samples}).",
    )


def column(stored: Stored, tensor: Tensor) -> Sequence[Array]:
    """The array's samples in the input's shape."""
    if stored.dtype.kind not in "fiub":
        raise BadSamples(f"{stored} holds {stored.dtype} values, not plain numbers.", "Save it as float32.")
    if not prod(stored.shape):
        raise BadSamples(f"{stored} is empty: its shape is {list(stored.shape)}.", "Save at least one sample.")
    if (arrangement := _arrangement(stored.shape, tensor.shape)) is None:
        expected_shape = ", ".join(map(str, ("N", *(tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape))))
        raise BadSamples(
            f"{stored} has shape {list(stored.shape)}, but the input `{tensor.name}` takes {list(tensor.shape)}.",
            f"Save N samples as [{expected_shape}]"
            + (", channels first or last, or give a folder of pictures." if image_shape(tensor.shape) else "."),
        )
    rows = stored.rows(prod(stored.shape) // tensor.size)

    def read(index: int) -> Array:
        row = rows[index]
        if not np.isfinite(row).all():
            raise BadSamples(f"Sample {index} of {stored} holds NaN or infinity.", "Remove or correct such samples.")
        return row.reshape([tensor.shape[axis] for axis in arrangement]).transpose(np.argsort(arrangement).tolist())

    return Lazy(range(len(rows)), read)


def _arrangement(stored: Shape, input_shape: Shape) -> Shape | None:
    """The order in which a file stores the input's axes; None if its shape does not fit. Axes of 1 are optional."""
    orders = [tuple(range(len(input_shape)))]
    if picture := image_shape(input_shape):
        orders.append((0, 2, 3, 1) if picture.channels_first else (0, 3, 1, 2))
    sizes = [size for size in stored if size != 1]
    for order in orders:
        sample = [input_shape[axis] for axis in order if input_shape[axis] != 1]
        if sample in (sizes, sizes[1:] if stored[:1] != (1,) else None):
            return order
    return None


def _describe(path: Path, member: str | None) -> Stored:
    with _opened(path, member) as stream:
        first_version = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        return Stored(path, member, shape, dtype, fortran_order, stream.tell())


@contextmanager
def _opened(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    with _reading(path), path.open("rb") as file:
        if member is None:
            yield file
        else:
            with zipfile.ZipFile(file) as archive, archive.open(member) as stream:
                yield stream


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BadSamples(
            f"{path} cannot be read as a NumPy file: {error}.", "Save it again with np.save or np.savez."
        ) from error
