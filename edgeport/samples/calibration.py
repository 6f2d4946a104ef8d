"""Find the samples that a conversion calibrates on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.graph import Graph
from edgeport.samples import arrays, data_yaml, doubts, pictures, synthetic
from edgeport.samples.files import Skipped, find_files, readable_pictures, require_exists
from edgeport.samples.intake import Intake, Overrides
from edgeport.samples.lazy import Lazy, spread
from edgeport.samples.sets import SampleSet, from_arrays, from_pictures, picture_shape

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
    overrides: Overrides,
    family: str = "",
    limit: int | None = 1024,
) -> Calibration:
    """At most `limit` samples for a float NHWC graph whose preprocessing is not built in yet.

    Without a `path` they come from `calib/NAME/`, else from directly in `calib/`, else they are generated.
    """
    intake = Intake(graph, metadata, overrides, family)
    if path is None:
        for folder, recursive in ((DEFAULT_FOLDER / name, True), (DEFAULT_FOLDER, False)):
            if files := sample_files(folder, intake, recursive):
                return _read(folder, files, intake, limit)
        if not intake.takes_pictures:
            raise BadSamples(
                f"There are no calibration samples, and none can be generated for {intake.describe_inputs()}.",
                f"Give about 100 real inputs with --calib FILE.npy, or put that file in {DEFAULT_FOLDER / name}.",
            )
    if path is None or str(path) == SYNTHETIC:
        side = max(picture_shape(intake)[:2])
        generated = Lazy(range(synthetic.COUNT), lambda seed: synthetic.generated_picture(seed, side))
        return Calibration(**vars(from_pictures(spread(generated, limit), intake)))
    path = require_exists(Path(path))
    if not (files := sample_files(path, intake)):
        raise BadSamples(
            f"{path} holds no pictures, and no .npy or .npz file.",
            "Give --calib a folder of pictures, a data.yaml, or a .npy or .npz file.",
        )
    return _read(path, files, intake, limit)


def sample_files(path: Path, intake: Intake, recursive: bool = True) -> list[Path]:
    """The pictures or the array files at a path: the kind that suits the model, if there are both."""
    suffix = path.suffix.lower()
    if path.is_file():
        if suffix in data_yaml.SUFFIXES:
            return data_yaml.DataYaml.read(path).pictures(("train", "val", "test"))
        return [path] if suffix in (*pictures.SUFFIXES, *arrays.SUFFIXES) else []
    first, second = (find_files(path, suffixes, recursive) for suffixes in (pictures.SUFFIXES, arrays.SUFFIXES))
    return (first or second) if intake.takes_pictures else (second or first)


def _read(origin: Path, files: Sequence[Path], intake: Intake, limit: int | None) -> Calibration:
    skipped: list[Skipped] = []
    if files[0].suffix.lower() in arrays.SUFFIXES:
        stored = spread(arrays.read_samples(files, intake.graph.inputs), limit)
        # Reading them all now finds NaN before any time is spent.
        if not sum(any(array.any() for array in sample) for sample in stored):
            raise BadSamples(f"The samples in {origin} are all zero.", "Give real inputs: ranges are set from them.")
        found = from_arrays(stored, intake)
    else:
        enough = 2 * max(picture_shape(intake)[:2])
        readable, skipped = readable_pictures(spread(files, limit))
        found = from_pictures(Lazy(list(readable), lambda file: pictures.read_picture(file, enough)), intake)
    first = found.samples[0]
    varied = any(not all(map(np.array_equal, first, sample)) for sample in found.samples[1:])
    findings = [*doubts.skipped_samples(skipped), *found.findings, *doubts.poor_samples(len(found.samples), varied)]
    return Calibration(found.samples, found.preprocessing, findings, origin)
