"""Find and read the calibration samples for post-training quantization."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.findings import Finding, Observation, rule
from edgeport.graph import Array, Graph
from edgeport.graph.states import signal_inputs, state_pairs
from edgeport.options import PreprocessingOptions
from edgeport.samples import arrays, checks, data_yaml, pictures, screening, sequences, synthetic, windows
from edgeport.samples.files import find_files, readable_pictures, require_exists
from edgeport.samples.input_spec import InputSpec
from edgeport.samples.lazy import Lazy, Sample, T, spread
from edgeport.samples.sequences import Recording
from edgeport.samples.sets import SampleSet, as_pictures, from_arrays, from_pictures, input_kind_findings, picture_shape
from edgeport.text import count

DEFAULT_FOLDER = Path("calib")
SYNTHETIC = "synthetic"
_MOST_STEPS = 2**14
_MOST_STEP_VALUES = 2**26
"""Sequences are held in memory, so a large input gets fewer steps."""
_ENOUGH_STEPS = 16


@dataclass(frozen=True)
class Calibration(SampleSet):
    origin: Path | None = None
    """Where the samples were found; None for generated ones."""
    recordings: Sequence[Recording] = ()
    """A streaming model's sequences, as real values. `samples` then has their steps, all with the initial state."""
    metadata: dict[str, bytes] = field(default_factory=dict)
    """What the model should record of how the samples were read."""

    @property
    def generated(self) -> bool:
        return self.origin is None


def calibration(
    path: Path | str | None,
    name: str,
    graph: Graph,
    metadata: Mapping[str, str],
    overrides: PreprocessingOptions,
    family: str = "",
    limit: int | None = 1024,
) -> Calibration:
    """At most `limit` samples for a float NHWC graph whose preprocessing is not built in yet.

    Without a `path` they come from `calib/NAME/`, else from directly in `calib/`, else they are generated.
    """
    input_spec = InputSpec(graph, metadata, overrides, family)
    if path is None:
        for folder, recursive in ((DEFAULT_FOLDER / name, True), (DEFAULT_FOLDER, False)):
            if files := input_files(folder, input_spec, recursive):
                return _read(folder, files, input_spec, limit)
        if not input_spec.takes_pictures:
            could_be = " If it does take pictures, say so with --input-kind picture." if input_spec.shape else ""
            fix = f"Give about 100 real inputs with --calib FILE.npy, or put that file in {DEFAULT_FOLDER / name}."
            if state_pairs(graph):
                fix = "Give --calib a folder with a file for each recording: WAV, FLAC, CSV, or .npy with its steps "
                fix += "along the first axis. Leave the state out."
            raise BadSamples(
                f"There are no calibration samples, and none can be generated for {input_spec.describe_inputs()}.",
                fix + could_be,
            )
    if path is None or str(path) == SYNTHETIC:
        return _generate(input_spec, limit)
    path = require_exists(Path(path))
    if not (files := input_files(path, input_spec)):
        raise BadSamples(
            f"{path} holds no pictures, and no .npy or .npz file.",
            "Give --calib a folder of pictures, a data.yaml, or a .npy or .npz file. A model that takes no pictures "
            "may have WAV, FLAC or CSV files.",
        )
    return _read(path, files, input_spec, limit)


def sample_files(path: Path, input_spec: InputSpec, recursive: bool = True) -> list[Path]:
    """The pictures or the array files at a path: the kind that suits the model, if there are both."""
    suffix = path.suffix.lower()
    if path.is_file():
        if suffix in data_yaml.SUFFIXES:
            return data_yaml.DataYaml.read(path).pictures(("train", "val", "test"))
        return [path] if suffix in (*pictures.SUFFIXES, *arrays.SUFFIXES) else []
    first, second = (find_files(path, suffixes, recursive) for suffixes in (pictures.SUFFIXES, arrays.SUFFIXES))
    return (first or second) if input_spec.takes_pictures else (second or first)


def input_files(path: Path, input_spec: InputSpec, recursive: bool = True) -> list[Path]:
    """As `sample_files`, or recordings to cut into windows. Arrays come before those, unless there is a `--hop`."""
    files = sample_files(path, input_spec, recursive)
    if files and files[0].suffix.lower() in arrays.SUFFIXES and not input_spec.options.hop:
        return files
    return windows.signal_files(path, input_spec, recursive) or files


def _generate(input_spec: InputSpec, limit: int | None) -> Calibration:
    side = max(picture_shape(input_spec)[:2])
    if not input_spec.takes_pictures:
        raise BadSamples(
            f"The model takes {input_spec.describe_inputs()}, which looks like features of sound or sensor data, and "
            "generated pictures cannot calibrate those.",
            "Give about 100 real inputs with --calib FILE.npy. If it does take pictures, add --input-kind picture.",
        )
    generated = Lazy(range(synthetic.COUNT), lambda seed: synthetic.generated_picture(seed, side))
    sample_set = from_pictures(spread(generated, limit), input_spec)
    return Calibration(
        sample_set.samples, sample_set.preprocessing, input_kind_findings(input_spec) + sample_set.findings
    )


def _read(origin: Path, files: Sequence[Path], input_spec: InputSpec, limit: int | None) -> Calibration:
    if files[0].suffix.lower() in windows.SUFFIXES:
        return _read_windows(origin, files, input_spec, limit)
    metadata = windows.Windowing.of(input_spec).to_metadata()  # `--data` and `run` may be given recordings.
    if files[0].suffix.lower() in arrays.SUFFIXES:
        if recordings := sequences.read_sequences(files, input_spec.graph):
            return replace(_from_sequences(origin, recordings, input_spec), metadata=metadata)
        sample_set = _screened(origin, *arrays.read_named_samples(files, input_spec.graph.inputs), input_spec, limit)
    else:
        sample_set = _read_pictures(spread(files, limit), input_spec)
    findings = [*sample_set.findings, *_too_few(sample_set.samples)]
    return Calibration(sample_set.samples, sample_set.preprocessing, findings, origin, metadata=metadata)


def _read_windows(origin: Path, files: Sequence[Path], input_spec: InputSpec, limit: int | None) -> Calibration:
    cut, graph = windows.read_windows(spread(files, limit), input_spec, _MOST_STEP_VALUES), input_spec.graph
    input_spec = copy(input_spec)
    input_spec.shape = None  # Windows are never pictures, whatever their shape.
    if state_pairs(graph):
        result = _from_sequences(origin, cut.recordings, input_spec)
    else:
        places = [(recording, index) for recording in cut.recordings for index in range(len(recording.steps))]
        names = Lazy(places, lambda place: f"window {place[1]} of {place[0].name}")
        kept = _screened(origin, names, Lazy(places, lambda place: place[0].steps[place[1]]), input_spec, limit)
        result = Calibration(kept.samples, None, kept.findings + _too_few(kept.samples), origin)
    return replace(result, findings=cut.findings + result.findings, metadata=cut.windowing.to_metadata())


def _too_few(samples: Sequence[Sample]) -> list[Finding]:
    first = samples[0]
    return checks.poor_samples(len(samples), any(not all(map(np.array_equal, first, other)) for other in samples[1:]))


@rule("warning")
def short_sequences(longest: int) -> Iterator[Observation]:
    """The sequences of a streaming model are only a few steps long.

    Each file is one sequence, and the state starts afresh with each. In a few steps it does not reach the values that
    it takes on the device, where it would then be clipped, and error has no time to build up.
    """
    if longest < _ENOUGH_STEPS:
        yield Observation(
            f"The longest calibration sequence has {count(longest, 'step')}, so the state may be clipped in real use.",
            "Save each recording as one file, with hundreds of consecutive steps along the first axis.",
        )


def _from_sequences(origin: Path, recordings: Sequence[Recording], input_spec: InputSpec) -> Calibration:
    graph, signals = input_spec.graph, signal_inputs(input_spec.graph)
    most_steps = min(_MOST_STEPS, _MOST_STEP_VALUES // max(sum(tensor.size for tensor in signals), 1))
    recordings = sequences.within_steps(recordings, most_steps)
    places = [(number, index) for number, each in enumerate(recordings) for index in range(len(each.steps))]
    stored = [step for recording in recordings for step in recording.steps]
    given = [[value for tensor, value in zip(graph.inputs, step, strict=True) if tensor in signals] for step in stored]
    _require_not_all_zero(origin, given)
    names = [f"step {index} of {recordings[number].name}" for number, index in places]
    outliers = screening.outliers(given, signals, names) if _needs_screening(input_spec) else screening.Unusable()
    sample_set = from_arrays(_without(stored, outliers), input_spec)
    samples = list(sample_set.samples)
    steps = defaultdict(list)
    for (number, _), sample in zip(_without(places, outliers), samples, strict=True):
        steps[number].append(sample)
    real = [Recording(recordings[number].name, kept) for number, kept in steps.items()]
    findings = _left_out(outliers, names) + sample_set.findings
    if not graph.is_quantized:
        findings += _too_few(samples) + short_sequences(max(map(len, steps.values())))
    return Calibration(samples, None, findings, origin, real)


def _read_pictures(files: Sequence[Path], input_spec: InputSpec) -> SampleSet:
    min_side = 2 * max(picture_shape(input_spec)[:2])
    readable, skipped = readable_pictures(files)
    loaded: Sequence[Array] = Lazy(list(readable), lambda file: pictures.read_picture(file, min_side))
    findings = checks.skipped_samples(skipped)
    if _needs_screening(input_spec):
        names = [file.name for file in readable]
        dark = checks.dark_pictures(narrow := pictures.narrow_bit_depths(readable))
        if 2 * len(narrow) > len(names):
            raise BadSamples(dark[0].message, dark[0].fix, details=dark[0].details)
        loaded, screened = _screened_pictures(loaded, names)
        findings += dark + screened
    sample_set = from_pictures(loaded, input_spec)
    return replace(sample_set, findings=findings + sample_set.findings)


def _screened(
    origin: Path, all_names: Sequence[str], all_samples: Sequence[Sample], input_spec: InputSpec, limit: int | None
) -> SampleSet:
    inputs = input_spec.graph.inputs
    names, stored = spread(all_names, limit), spread(all_samples, limit)
    # Reading them all now finds NaN before any time is spent.
    _require_not_all_zero(origin, stored)
    if not _needs_screening(input_spec):
        return from_arrays(stored, input_spec)
    is_bytes = input_spec.shape is not None and stored[0][0].dtype.itemsize == 1
    outliers = screening.Unusable() if is_bytes else screening.outliers(stored, inputs, names)
    findings, names, stored = _left_out(outliers, names), _without(names, outliers), _without(stored, outliers)
    sample_set = from_arrays(stored, input_spec)
    if (pixels := as_pictures(sample_set, input_spec)) is None:
        screening.require_not_truncated(stored, inputs, names)
        return replace(sample_set, findings=findings + sample_set.findings)
    if sample_set.preprocessing:
        pixels, screened = _screened_pictures(pixels, names)
        samples = Lazy(pixels, lambda picture: [picture[None]])
        return SampleSet(samples, sample_set.preprocessing, findings + screened + sample_set.findings)
    blank, contrast = screening.blank_pictures(pixels, names)
    if checks.faint_samples(contrast):
        raise BadSamples(
            f"The samples in {origin} are either very faint pictures or other data: they show no scaling of pixels.",
            "Give the --mean and --std that made them, or save them as uint8. For other data, add --input-kind data.",
        )
    findings += _left_out(blank, names) + sample_set.findings
    return SampleSet(_without(sample_set.samples, blank), None, findings)


def _screened_pictures(given: Sequence[Array], names: Sequence[str]) -> tuple[Sequence[Array], list[Finding]]:
    """Leave blank pictures out. If all are faint, stretch half of them, so that the ranges hold ordinary ones too."""
    blank, contrast = screening.blank_pictures(given, names)
    kept, faint = _without(given, blank), checks.faint_samples(contrast)
    findings = faint + _left_out(blank, names)
    if not faint:
        return kept, findings
    # Not every second one, since samples are also held out at even steps.
    stretched = np.random.default_rng(0).permutation(len(kept)) % 2 == 0
    return Lazy(range(len(kept)), lambda i: pictures.with_full_contrast(kept[i]) if stretched[i] else kept[i]), findings


def _require_not_all_zero(origin: Path, stored: Sequence[Sample]) -> None:
    if not sum(any(array.any() for array in sample) for sample in stored):
        cast = ", as 0..1 data is when it is cast to integers" if stored[0][0].dtype.kind in "iu" else ""
        raise BadSamples(
            f"The samples in {origin} are all zero{cast}.",
            "Give real inputs, as 0..255 pixels or as float32 values: ranges are set from them.",
        )


def _needs_screening(input_spec: InputSpec) -> bool:
    """A model that is already quantized takes no ranges from its samples, so bad ones do no harm."""
    quantized = any(tensor.quant and not tensor.is_constant for tensor in input_spec.graph.tensors())
    return not quantized and not input_spec.options.keep_samples


def _without(items: Sequence[T], unusable: screening.Unusable) -> Lazy[T]:
    return Lazy(sorted(set(range(len(items))).difference(unusable.indices)), items.__getitem__)


def _left_out(unusable: screening.Unusable, names: Sequence[str]) -> list[Finding]:
    return checks.unusable_samples([names[index] for index in unusable.indices], len(names), unusable.fault)
