"""A runnable model: a graph, its preprocessing, and the head that decodes its outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from edgeport.findings import Finding
from edgeport.graph import Array, Graph
from edgeport.graph.layout import image_shape
from edgeport.heads import Head
from edgeport.importers import Source
from edgeport.manifest import ModelMetadata, Preprocessing
from edgeport.options import PreprocessingOptions
from edgeport.progress import Progress, silent
from edgeport.runtime import Kernels, Runner
from edgeport.samples import InputSpec, Placement, Sample, fit, input_values, picture_shape, read_picture
from edgeport.simulate import Simulator
from edgeport.simulate.reference import loadable


@dataclass
class Predictor:
    graph: Graph
    head: Head | None
    input_spec: InputSpec
    kernels: Kernels = "fast"
    source: Source | None = None
    """The model that `graph` was cut from, if its own runtime can take the same inputs."""
    findings: list[Finding] = field(default_factory=list)

    @classmethod
    def of(
        cls, graph: Graph, head: Head | None, preprocessing: Preprocessing | None, kernels: Kernels = "fast"
    ) -> "Predictor":
        """A graph in memory whose preprocessing is known."""
        described = replace(graph, metadata={**graph.metadata, **ModelMetadata(preprocessing).to_metadata()})
        return cls.inferred(described, head, {}, PreprocessingOptions(), kernels)

    @classmethod
    def inferred(
        cls, graph: Graph, head: Head | None, metadata: Mapping[str, str], flags: PreprocessingOptions, kernels: Kernels
    ) -> "Predictor":
        return cls(graph, head, InputSpec(graph, metadata, flags, head.family if head else ""), kernels)

    @property
    def size(self) -> tuple[int, int]:
        """The input's height and width, as a head wants them; a classifier of other data needs none."""
        shape = image_shape(self.graph.inputs[0].shape)
        return shape[:2] if shape else (1, 1)

    def store(self, sample: Sample, preprocessing: Preprocessing | None) -> Sample:
        """A `SampleSet`'s sample as the graph's inputs store it."""
        if preprocessing:
            sample = [input_values(sample[0], preprocessing, self.graph.inputs[0])]
        return self.graph.stored(sample)

    def real(self, outputs: list[Array]) -> list[Array]:
        return [tensor.real(value) for tensor, value in zip(self.graph.outputs, outputs, strict=True)]

    def predict(self, sample: Sample, preprocessing: Preprocessing | None) -> list[Array]:
        """The outputs' real values."""
        return self.real(self.call(*self.store(sample, preprocessing)))

    def on_pictures(
        self, paths: Sequence[Path], progress: Progress = silent
    ) -> Iterator[tuple[list[Array], Placement]]:
        """For each picture, the outputs' real values, and where it lay in the input."""
        shape, preprocessing = picture_shape(self.input_spec), self.input_spec.preprocessing()
        for done, path in enumerate(paths):
            progress("Scoring", done, len(paths))
            pixels, placement = fit(read_picture(path), shape, preprocessing)
            yield self.predict([pixels], preprocessing), placement
        progress("Scoring", len(paths), len(paths))

    @cached_property
    def call(self) -> Callable[..., list[Array]]:
        """Stored inputs to stored outputs."""
        if any(op.kind == "ethos-u" for op in self.graph.ops):
            return Simulator(self.graph)
        return Runner(loadable(self.graph), kernels=self.kernels if self.graph.is_quantized else "fast")

    def restart(self) -> None:
        """Forget the state in the model's resource variables."""
        vars(self).pop("call", None)

    @property
    def output_names(self) -> list[str]:
        """The names of what `own_outputs` returns."""
        if self.source:
            return [*(tensor.name for tensor in self.source.graph.outputs), *self.source.constants]
        return [tensor.name for tensor in self.graph.outputs]

    def own_outputs(self, stored: Sample) -> list[Array]:
        """The outputs of the user's own file, uncut: a source model runs in its own runtime."""
        if not self.source:
            return self.call(*stored)
        values = [
            value if value.shape == tensor.shape else value.transpose(0, 3, 1, 2)
            for tensor, value in zip(self.source.graph.inputs, stored, strict=True)
        ]
        names = [tensor.name for tensor in self.source.graph.outputs]
        return [*self.source.reference(values, names), *self.source.constants.values()]
