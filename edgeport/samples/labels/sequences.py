"""A streaming classifier's labelled sequences: `.npz` files with labels `y`, or a folder of files for each class."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.graph.states import state_pairs
from edgeport.samples import arrays
from edgeport.samples.calibration import sample_files
from edgeport.samples.files import require_exists
from edgeport.samples.input_spec import InputSpec
from edgeport.samples.labels.classification import Examples, labelled, split_folder
from edgeport.samples.lazy import spread
from edgeport.samples.sequences import Recording, read_sequences
from edgeport.samples.sets import SampleSet, real_sequences

_KINDS = (
    "Save each sequence as an .npz file with labels `y`, one for each step or one for all, or put the sequences in a "
    "folder for each class."
)


def read_labelled_sequences(path: Path, input_spec: InputSpec, limit: int | None) -> Examples | None:
    """At most `limit` sequences with their labels; None if the data are independent samples.

    A label for a whole sequence belongs to its last step.
    """
    if not state_pairs(input_spec.graph):
        return None
    root = split_folder(path, input_spec) if require_exists(path).is_dir() else path
    files = [file for file in sample_files(root, input_spec) if file.suffix.lower() in arrays.SUFFIXES]
    if not (recordings := read_sequences(files, input_spec.graph)):
        return None
    if len(recordings) != len(files):
        raise BadSamples(f"{path} is one sequence without labels.", _KINDS)
    labels = [_labels(file, root, recording) for file, recording in zip(files, recordings, strict=True)]
    chosen = spread(range(len(files)), limit)
    real, findings = real_sequences([recordings[index] for index in chosen], input_spec)
    chosen_labels = np.array([label for index in chosen for label in labels[index]])
    examples = labelled(SampleSet((), None, findings), chosen_labels, np.concatenate(labels), f"`y` in {path}")
    return replace(examples, sequences=list(zip(real, (len(labels[index]) for index in chosen), strict=True)))


def _labels(file: Path, root: Path, recording: Recording) -> Sequence[float | str]:
    stored, steps = arrays.labels_in(file), len(recording.steps)
    if stored is None:
        if root in (file, file.parent):
            raise BadSamples(f"{file} has no labels `y`.", _KINDS)
        return [file.relative_to(root).parts[0]]
    labels = np.atleast_1d(stored.whole())
    if len(labels) not in (1, steps) or not labels.size:
        raise BadSamples(f"{file} has {steps} steps, and labels of shape {list(labels.shape)}.", _KINDS)
    labels = labels.reshape(len(labels), -1)
    return list((labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0]).tolist())
