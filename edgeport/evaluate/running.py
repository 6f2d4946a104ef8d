"""`edgeport run`: feed a model pictures or arrays, decode its outputs, and write the results."""

import io
import json
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeport.errors import BadSamples
from edgeport.evaluate.pictures import class_map_png, corners, draw, to_picture
from edgeport.evaluate.predictor import Predictor
from edgeport.files import write_files
from edgeport.findings import Finding
from edgeport.graph import Array, Graph, Shape
from edgeport.graph.states import keeps_own_state
from edgeport.heads import Detections, Head
from edgeport.manifest import Json
from edgeport.progress import Progress
from edgeport.samples import (
    Lazy,
    Placement,
    Sample,
    fit,
    from_arrays,
    from_pictures,
    picture_shape,
    read_picture,
    windows,
)
from edgeport.samples.arrays import SUFFIXES, read_samples
from edgeport.samples.calibration import input_files
from edgeport.samples.checks import about_pictures
from edgeport.samples.files import readable_pictures
from edgeport.samples.sequences import Recording, read_sequences
from edgeport.samples.sets import real_sequences
from edgeport.samples.streaming import feed_back

OUTPUTS, DETECTIONS = "outputs.npz", "detections.json"
_ANNOTATED, _CLASS_MAP = "_annotated.jpg", "_classes.png"


@dataclass(frozen=True)
class Found:
    """One object, one of a classifier's five likeliest classes, or all of a class's pixels in a segmenter's map.

    Positions are in the picture's pixels. A segmenter's `score` is the class's share of the picture.
    """

    index: int
    name: str
    score: float
    box: list[float] | None = None
    """x1, y1, x2, y2; for an oriented box, the upright one around it."""
    corners: list[list[float]] | None = None
    """The four corners of an oriented box."""
    keypoints: list[list[float]] | None = None
    """x, y and visibility."""
    is_region: bool = False
    """Whether it is a segmenter's class, whose `score` is no confidence."""

    def to_json(self) -> Json:
        record = {"class" if key == "index" else key: value for key, value in vars(self).items()}
        return {key: value for key, value in record.items() if value is not None and key != "is_region"}


def describe(detections: Detections, placement: Placement, head: Head) -> list[Found]:
    def rounded(values: Array) -> Any:
        return np.round(values.astype(np.float64), 2).tolist()

    placed, results = to_picture(detections, placement), []
    is_region = placed.class_map is not None
    for row, index in enumerate(placed.classes.tolist()):
        result = Found(index, head.names[index], round(float(placed.scores[row]), 4), is_region=is_region)
        if placed.angles is not None:
            rotated = placement.to_picture(corners(detections.boxes[row], placed.angles[row]))
            result = replace(result, box=rounded(np.hstack([rotated.min(0), rotated.max(0)])), corners=rounded(rotated))
        elif head.task != "classify":
            result = replace(result, box=rounded(placed.boxes[row]))
        results.append(
            result if placed.keypoints is None else replace(result, keypoints=rounded(placed.keypoints[row]))
        )
    return results


class Input(NamedTuple):
    name: str
    stored: Sample
    """As the model's inputs store it."""
    placement: Placement | None = None
    picture: Array | None = None


Result = tuple[Input, list[Array]]
"""An input, and the model's own outputs for it."""


def _read_pictures(files: Sequence[Path], model: Predictor) -> tuple[Sequence[Input], list[Finding]]:
    shape, empty_set = picture_shape(model.input_spec), from_pictures([], model.input_spec)
    preprocessing = model.input_spec.preprocessing()
    readable, skipped = readable_pictures(files)
    root = Path(os.path.commonpath([file.absolute().parent for file in files]))

    def read(file: Path) -> Input:
        picture = read_picture(file)
        pixels, placement = fit(picture, shape, preprocessing)
        name = file.absolute().relative_to(root).as_posix()
        return Input(name, model.store([pixels], preprocessing), placement, picture)

    return Lazy(list(readable), read), [*about_pictures(readable, skipped), *empty_set.findings]


def _read_arrays(files: Sequence[Path], model: Predictor) -> tuple[Sequence[Input], list[Finding]]:
    """Arrays of the model's own type are fed unchanged. Others are pixels or real values, as in calibration."""
    samples, tensors = read_samples(files, model.graph.inputs), model.graph.inputs
    pairs = zip(tensors, samples[0], strict=True)
    as_stored = (array.dtype.kind == "f" if tensor.is_float else array.dtype == tensor.dtype for tensor, array in pairs)
    converted = None if all(as_stored) else from_arrays(samples, model.input_spec)

    def read(index: int) -> Input:
        if converted:
            return Input(f"sample {index}", model.store(converted.samples[index], converted.preprocessing))
        return Input(f"sample {index}", [np.array(a, t.dtype) for t, a in zip(tensors, samples[index], strict=True)])

    return Lazy(range(len(samples)), read), converted.findings if converted else []


def _run_each(model: Predictor, inputs: Sequence[Input], restarts: Collection[int]) -> Iterator[Result]:
    for index, item in enumerate(inputs):
        if index in restarts:
            model.restart()
        yield item, model.own_outputs(item.stored)


def _run_sequences(model: Predictor, recordings: Sequence[Recording]) -> Iterator[Result]:
    graph = model.graph
    for recording in recordings:
        model.restart()
        steps = feed_back(graph, lambda *stored: model.own_outputs(list(stored)), map(graph.stored, recording.steps))
        for index, (stored, outputs) in enumerate(steps):
            yield Input(f"step {index} of {recording.name}", stored), outputs


def _run_files(
    model: Predictor, files: Sequence[Path], recordings: Sequence[Recording]
) -> tuple[Iterator[Result], int, list[Finding]]:
    """The results as they are computed, their number, and warnings about the inputs."""
    if not recordings and files[0].suffix.lower() not in SUFFIXES:
        inputs, findings = _read_pictures(files, model)
        return _run_each(model, inputs, ()), len(inputs), findings
    if recordings:
        recordings, findings = real_sequences(recordings, model.input_spec)
        return _run_sequences(model, recordings), sum(len(recording.steps) for recording in recordings), findings
    inputs, findings = _read_arrays(files, model)
    restarts = set()
    if keeps_own_state(model.graph) and len(model.graph.inputs) == 1 and len(inputs) > len(files):
        restarts = set(accumulate(len(read_samples([file], model.graph.inputs)) for file in files))
    return _run_each(model, inputs, restarts), len(inputs), findings


@dataclass(frozen=True)
class Run:
    outputs: list[Array]
    """The model's outputs as stored. The results of several inputs or steps lie along the first axis."""
    output_names: list[str]
    inputs: list[str]
    """A name for each picture or sample."""
    found: list[list[Found]] | None
    """The detections for each input; None if edgeport cannot decode this model."""
    files: list[Path]
    findings: list[Finding]

    def to_json(self) -> Json:
        outputs = zip(self.output_names, self.outputs, strict=True)
        return {
            "outputs": [{"name": name, "shape": list(o.shape), "dtype": o.dtype.name} for name, o in outputs],
            "results": None if self.found is None else _results(self.inputs, self.found),
            "files": list(map(str, self.files)),
            "findings": [finding.to_json() for finding in self.findings],
        }


def run_on(
    model: Predictor, path: Path, output: Path | None, score: float | None, iou: float | None, progress: Progress
) -> Run:
    """Run on pictures, arrays, sound or CSV logs, in a file or a folder; write files if there is an `output` folder."""
    files = input_files(path, model.input_spec)
    # An earlier run may have written its results into the folder of inputs.
    files = [
        file
        for file in files
        if file == path or not (file.name == OUTPUTS or file.name.endswith((_ANNOTATED, _CLASS_MAP)))
    ]
    if not files:
        raise BadSamples(
            f"{path} holds nothing to run on.",
            "Give a picture, a folder of them, or an .npy or .npz file. A model that takes no pictures "
            "may have WAV, FLAC or CSV files.",
        )
    recordings = read_sequences(files, model.graph) if files[0].suffix.lower() in SUFFIXES else []
    reading_findings = []
    if files[0].suffix.lower() in windows.SUFFIXES:
        cut = windows.read_windows(files, model.input_spec)
        recordings, reading_findings = cut.recordings, cut.findings
    if recordings and model.source and _port_shapes(model.source.graph) != _port_shapes(model.graph):
        # The state pairs are those of the cut graph, so that is the one to run.
        model = replace(model, source=None)
    computing, total, findings = _run_files(model, files, recordings)
    findings = [*reading_findings, *findings]

    names, results, per_input = [], [], []
    drawn: dict[str, dict[str, bytes]] = {}
    for done, (item, own_outputs) in enumerate(computing, 1):
        names.append(item.name)
        results.append(own_outputs)
        if model.head:
            computed = model.call(*item.stored) if model.source else results[-1]
            detections = model.head.decode(model.real(computed), model.size, score=score, iou=iou)
            placement = item.placement or Placement(model.size[::-1], (1, 1), (0, 0))
            per_input.append(describe(detections, placement, model.head))
            if item.picture is not None and output is not None:
                drawn[item.name] = {_ANNOTATED: draw(item.picture, detections, placement, model.head)}
                if detections.class_map is not None:
                    drawn[item.name][_CLASS_MAP] = class_map_png(detections.class_map, placement)
        progress("Running", done, total)

    outputs = [_join(values) for values in zip(*results, strict=True)]
    stems = _picture_stems(list(drawn))
    contents = {stems[name] + ending: content for name, files in drawn.items() for ending, content in files.items()}
    if model.head:
        contents = {DETECTIONS: (json.dumps(_results(names, per_input), indent=1) + "\n").encode(), **contents}
    written = write_files(output, {OUTPUTS: _npz(outputs), **contents}, files) if output is not None else []
    return Run(
        outputs, model.output_names, names, per_input if model.head else None, written, [*findings, *model.findings]
    )


def _port_shapes(graph: Graph) -> list[Shape]:
    return [tensor.shape for tensor in graph.inputs + graph.outputs]


def _results(inputs: Sequence[str], per_input: Sequence[Sequence[Found]]) -> list[Json]:
    pairs = zip(inputs, per_input, strict=True)
    return [{"input": name, "detections": [each.to_json() for each in detections]} for name, detections in pairs]


def _join(values: Sequence[Array]) -> Array:
    """Join the inputs' outputs along the batch axis, or by rows where NMS gives each a different number."""
    if len(values) == 1:
        return values[0]
    if len({value.shape for value in values}) > 1:
        return np.concatenate([value.reshape(-1, value.shape[-1]) for value in values])
    return np.concatenate(values) if values[0].shape[:1] == (1,) else np.stack(values)


def _npz(outputs: Sequence[Array]) -> bytes:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **{f"output_{index}": output for index, output in enumerate(outputs)})
    return file.getvalue()


def _picture_stems(inputs: Sequence[str]) -> dict[str, str]:
    """How the names of each picture's results start: `a` for `a.png`, unless there is an `a.jpg` too."""
    stems = [name.rpartition(".")[0] for name in inputs]
    uses = Counter(stem.lower() for stem in stems)
    pairs = zip(inputs, stems, strict=True)
    return {name: stem if uses[stem.lower()] == 1 else name for name, stem in pairs}
