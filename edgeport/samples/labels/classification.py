"""A classifier's labelled samples: a folder for each class, or an `.npz` file of `x` and `y`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.graph import Array
from edgeport.samples import arrays, checks, pictures
from edgeport.samples.calibration import input_files, sample_files
from edgeport.samples.files import readable_pictures, require_exists
from edgeport.samples.input_spec import InputSpec
from edgeport.samples.labels.scenes import Numbering
from edgeport.samples.lazy import Lazy, spread
from edgeport.samples.sequences import Recording
from edgeport.samples.sets import SampleSet, from_arrays, from_pictures
from edgeport.text import first_few

_KINDS = "Give a folder with one folder of samples for each class, or an .npz file of samples `x` and classes `y`."
_SPLITS = ("val", "valid", "validation", "test", "train")


@dataclass(frozen=True)
class Examples:
    samples: SampleSet
    labels: Sequence[int]
    names: dict[int, str]
    numbering: Numbering
    sequences: Sequence[tuple[Recording, int]] = ()
    """In place of samples, a streaming model's sequences, each with how many of its last steps have labels."""


def read_examples(path: Path, input_spec: InputSpec, limit: int | None = None) -> Examples:
    if require_exists(path).is_dir():
        return _read_folders(path, input_spec, limit)
    if path.suffix.lower() != ".npz":
        raise BadSamples(f"{path} is not labelled data for a classifier.", _KINDS)
    if (stored := arrays.labels_in(path)) is None:
        raise BadSamples(f"{path} has no labels `y`; it holds {first_few(list(arrays.list_arrays(path)))}.", _KINDS)
    samples, labels = arrays.read_samples([path], input_spec.graph.inputs), stored.whole()
    if labels.ndim == 0 or len(labels) != len(samples):
        raise BadSamples(f"{path} has {len(samples)} samples, and labels of shape {list(labels.shape)}.", _KINDS)
    labels = labels.reshape(len(samples), -1)
    labels = labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0]
    sample_set = from_arrays(spread(samples, limit), input_spec)
    return labelled(sample_set, labels[list(spread(range(len(labels)), limit))], labels, str(stored))


def labelled(samples: SampleSet, labels: Array, every_label: Array, origin: str) -> Examples:
    """Labels are class names or numbers. `every_label` has those of the samples that a limit left out too."""
    if every_label.dtype.kind in "US":
        return _named(samples, labels.astype(str).tolist(), every_label.astype(str).tolist())
    if not (np.isfinite(every_label) & (every_label >= 0) & (every_label == np.floor(every_label))).all():
        raise BadSamples(f"{origin} holds values that are not class numbers.", "Count classes from 0.")
    return Examples(samples, labels.astype(int).tolist(), {}, "model")


def split_folder(root: Path, input_spec: InputSpec) -> Path:
    """A data set's `val/` or `train/`, which hold classes' folders. A class that is called "train" holds samples."""
    splits = (root / split for split in _SPLITS)
    return next((split for split in splits if split.is_dir() and not input_files(split, input_spec, False)), root)


def _read_folders(root: Path, input_spec: InputSpec, limit: int | None) -> Examples:
    root = split_folder(root, input_spec)
    everything = sample_files(root, input_spec)
    if not (files := [file for file in everything if file.parent != root]):
        if len(archives := [file for file in everything if file.suffix.lower() == ".npz"]) == 1:
            return read_examples(archives[0], input_spec, limit)
        raise BadSamples(f"{root} has no folders of samples.", _KINDS)
    classes = {file: file.relative_to(root).parts[0] for file in files}
    if files[0].suffix.lower() in arrays.SUFFIXES:
        parts = [arrays.read_samples([file], input_spec.graph.inputs) for file in files]
        rows = spread([(number, row) for number, part in enumerate(parts) for row in range(len(part))], limit)
        sample_set = from_arrays(Lazy(rows, lambda key: parts[key[0]][key[1]]), input_spec)
        return _named(sample_set, [classes[files[number]] for number, _ in rows], list(classes.values()))
    readable, skipped = readable_pictures(spread(files, limit))
    sample_set = from_pictures(Lazy(list(readable), pictures.read_picture), input_spec)
    sample_set = replace(sample_set, findings=[*checks.about_pictures(readable, skipped), *sample_set.findings])
    return _named(sample_set, [classes[file] for file in readable], list(classes.values()))


def _named(samples: SampleSet, classes: Sequence[str], every_class: Sequence[str]) -> Examples:
    """Names that are all numbers are class numbers. Others are sorted, as Keras and PyTorch sort a set's folders."""
    if all(name.isdecimal() for name in every_class):
        return Examples(samples, [int(name) for name in classes], {}, "model")
    numbers = {name: number for number, name in enumerate(sorted(set(every_class)))}
    return Examples(samples, [numbers[name] for name in classes], dict(enumerate(numbers)), "alphabet")
