"""Find and read the calibration samples for post-training quantization."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.findings import Finding
from edgeport.graph import Graph
from edgeport.options import PreprocessingOptions
from edgeport.samples import arrays, checks, data_yaml, pictures, screening, synthetic
from edgeport.samples.files import find_files, readable_pictures, require_exists
from edgeport.samples.input_spec import InputSpec
from edgeport.samples.lazy import Lazy, T, spread
from edgeport.samples.sets import SampleSet, as_pictures, from_arrays, from_pictures, input_kind_findings, picture_shape

DEFAULT_FOLDER = Path("calib")
SYNTHETIC = "synthetic"


@dataclass(frozen=True)
class Calibration(SampleSet):
    origin: Path | None = None
    """Where the samples were found; None for generated ones."""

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
            if files := sample_files(folder, input_spec, recursive):
                return _read(folder, files, input_spec, limit)
        if not input_spec.takes_pictures:
            could_be = " If it does take pictures, say so with --input-kind picture." if input_spec.shape else ""
            raise BadSamples(
                f"There are no calibration samples, and none can be generated for {input_spec.describe_inputs()}.",
                f"Give about 100 real inputs with --calib FILE.npy, or put that file in {DEFAULT_FOLDER / name}."
                + could_be,
            )
    if path is None or str(path) == SYNTHETIC:
        return _generate(input_spec, limit)
    path = require_exists(Path(path))
    if not (files := sample_files(path, input_spec)):
        raise BadSamples(
            f"{path} holds no pictures, and no .npy or .npz file.",
            "Give --calib a folder of pictures, a data.yaml, or a .npy or .npz file.",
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
    if files[0].suffix.lower() in arrays.SUFFIXES:
        sample_set = _read_arrays(origin, files, input_spec, limit)
    else:
        sample_set = _read_pictures(spread(files, limit), input_spec)
    first = sample_set.samples[0]
    varied = any(not all(map(np.array_equal, first, sample)) for sample in sample_set.samples[1:])
    findings = [*sample_set.findings, *checks.poor_samples(len(sample_set.samples), varied)]
    return Calibration(sample_set.samples, sample_set.preprocessing, findings, origin)


def _read_pictures(files: Sequence[Path], input_spec: InputSpec) -> SampleSet:
    min_side = 2 * max(picture_shape(input_spec)[:2])
    readable, skipped = readable_pictures(files)
    loaded = Lazy(list(readable), lambda file: pictures.read_picture(file, min_side))
    findings = checks.skipped_samples(skipped)
    if _needs_screening(input_spec):
        names = [file.name for file in readable]
        dark = checks.dark_pictures(narrow := pictures.narrow_bit_depths(readable))
        if 2 * len(narrow) > len(names):
            raise BadSamples(dark[0].message, dark[0].fix, details=dark[0].details)
        blank, faint = screening.blank_pictures(loaded, names)
        loaded, findings = _without(loaded, blank), findings + dark + faint + _left_out(blank, names)
    sample_set = from_pictures(loaded, input_spec)
    return replace(sample_set, findings=findings + sample_set.findings)


def _read_arrays(origin: Path, files: Sequence[Path], input_spec: InputSpec, limit: int | None) -> SampleSet:
    inputs = input_spec.graph.inputs
    all_names, all_samples = arrays.read_named_samples(files, inputs)
    names, stored = spread(all_names, limit), spread(all_samples, limit)
    # Reading them all now finds NaN before any time is spent.
    if not sum(any(array.any() for array in sample) for sample in stored):
        cast = ", as 0..1 data is when it is cast to integers" if stored[0][0].dtype.kind in "iu" else ""
        raise BadSamples(
            f"The samples in {origin} are all zero{cast}.",
            "Give real inputs, as 0..255 pixels or as float32 values: ranges are set from them.",
        )
    if not _needs_screening(input_spec):
        return from_arrays(stored, input_spec)
    is_bytes = input_spec.shape is not None and stored[0][0].dtype.itemsize == 1
    outliers = screening.Unusable() if is_bytes else screening.outliers(stored, inputs, names)
    findings, names, stored = _left_out(outliers, names), _without(names, outliers), _without(stored, outliers)
    sample_set = from_arrays(stored, input_spec)
    if (pixels := as_pictures(sample_set, input_spec)) is None:
        screening.require_not_truncated(stored, inputs, names)
        return replace(sample_set, findings=findings + sample_set.findings)
    blank, faint = screening.blank_pictures(pixels, names)
    findings += faint + _left_out(blank, names) + sample_set.findings
    return SampleSet(_without(sample_set.samples, blank), sample_set.preprocessing, findings)


def _needs_screening(input_spec: InputSpec) -> bool:
    """A model that is already quantized takes no ranges from its samples, so bad ones do no harm."""
    quantized = any(tensor.quant and not tensor.is_constant for tensor in input_spec.graph.tensors())
    return not quantized and not input_spec.options.keep_samples


def _without(items: Sequence[T], unusable: screening.Unusable) -> Lazy[T]:
    return Lazy(sorted(set(range(len(items))).difference(unusable.indices)), items.__getitem__)


def _left_out(unusable: screening.Unusable, names: Sequence[str]) -> list[Finding]:
    return checks.unusable_samples([names[index] for index in unusable.indices], len(names), unusable.fault)
