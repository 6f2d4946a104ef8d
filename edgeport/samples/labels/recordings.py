"""A classifier's labelled sound files or sensor logs, in a folder for each class."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.graph.states import keeps_own_state, state_pairs
from edgeport.samples import windows
from edgeport.samples.calibration import input_files
from edgeport.samples.files import require_exists
from edgeport.samples.input_spec import InputSpec
from edgeport.samples.labels.classification import Examples, labelled, split_folder
from edgeport.samples.lazy import Lazy, spread
from edgeport.samples.sets import SampleSet, real_sequences


def read_labelled_recordings(path: Path, input_spec: InputSpec, limit: int | None) -> Examples | None:
    """At most `limit` windows, each with its folder's class; None if the path holds no recordings.

    A streaming model is scored on the last step of each recording, and `limit` counts those.
    """
    root = split_folder(path, input_spec) if require_exists(path).is_dir() else path
    found = input_files(root, input_spec)
    if not found or found[0].suffix.lower() not in windows.SUFFIXES:
        return None
    classes = {file: file.relative_to(root).parts[0] for file in found if root not in (file, file.parent)}
    if not classes:
        raise BadSamples(
            f"The recordings at {path} have no labels.", "Give a folder that has a folder of recordings for each class."
        )
    if keeps_own_state(input_spec.graph):
        raise BadSamples(
            "The model keeps its state in variables, so it cannot start afresh with each recording.",
            "Add --state explicit.",
        )
    cut = windows.read_windows(spread(list(classes), limit), input_spec)
    recordings, findings = real_sequences(cut.recordings, input_spec)
    streams = bool(state_pairs(input_spec.graph))
    counts = [1 if streams else len(recording.steps) for recording in recordings]
    places = spread([(number, step) for number, count in enumerate(counts) for step in range(count)], limit)
    samples = () if streams else Lazy(places, lambda place: recordings[place[0]].steps[place[1]])
    labels = np.array([classes[cut.files[number]] for number, _ in places])
    sample_set = SampleSet(samples, None, cut.findings + findings)
    examples = labelled(sample_set, labels, np.array(list(classes.values())), str(path))
    return replace(examples, sequences=[(recordings[number], 1) for number, _ in places]) if streams else examples
