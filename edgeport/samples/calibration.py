"""Find the samples that a conversion calibrates on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.findings import Finding
from edgeport.graph import Graph
from edgeport.manifest import Preprocessing
from edgeport.samples import arrays, data_yaml, pictures, synthetic
from edgeport.samples.files import Skipped, find_files, readable_pictures
from edgeport.samples.lazy import Lazy, Sample, spread
from edgeport.samples.preprocessing import Overrides, picture_input, settle


@dataclass(frozen=True)
class Calibration:
    samples: Sequence[Sample]
    """uint8 RGB or grey pixels, NHWC, if there is `preprocessing`; otherwise the inputs' real values."""
    preprocessing: Preprocessing | None
    origin: Path | None = None
    """Where the samples were found; None for generated ones."""
    skipped: list[Skipped] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """Warnings about skipped files and doubtful preprocessing. Generated samples are not among them."""

    @property
    def generated(self) -> bool:
        return self.origin is None

    def inputs(self, preprocessing: Preprocessing | None) -> Sequence[Sample]:
        """The samples as real input values of a graph that has this preprocessing, built in or not."""
        if preprocessing is None:
            return self.samples
        return Lazy(self.samples, lambda sample: [pictures.normalise(sample[0], preprocessing)])


def calibration(
    path: Path | str | None,
    name: str,
    graph: Graph,
    metadata: Mapping[str, str],
    overrides: Overrides,
    family: str = "",
    limit: int | None = 1024,
) -> Calibration:
    shape = picture_input(graph)
    preprocessing = settle(graph, metadata, overrides, family)
    if path is None and Path("calib", name).is_dir():
        path = Path("calib", name)
    if path is None or path == "synthetic":
        assert shape
        side = max(shape.height, shape.width)
        made = Lazy(range(synthetic.COUNT), lambda seed: synthetic.generated_picture(seed, side))
        return Calibration(Lazy(made, lambda picture: [pictures.fit(picture, shape, preprocessing)[0]]), preprocessing)
    path = Path(path)
    if path.suffix in arrays.SUFFIXES:
        samples = spread(arrays.read_samples([path], graph.inputs), limit)
        return Calibration(samples, preprocessing if samples[0][0].dtype == np.uint8 else None, path)
    if path.suffix in data_yaml.SUFFIXES:
        files = data_yaml.DataYaml.read(path).pictures(("train", "val", "test"))
    else:
        files = find_files(path, pictures.SUFFIXES)
    if not files or not shape:
        raise BadSamples(f"{path} has no samples.", "Give some.")
    files, skipped = readable_pictures(spread(files, limit))
    samples = Lazy(files, lambda file: [pictures.fit(pictures.read_picture(file), shape, preprocessing)[0]])
    return Calibration(samples, preprocessing, path, skipped)
