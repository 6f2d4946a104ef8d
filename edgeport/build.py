"""What `convert` and `compile` make and learn: the subject of `NAME.json`, the report and the firmware."""

from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

from edgeport.evaluate import Agreement, Evaluation, Scores
from edgeport.findings import Finding
from edgeport.frame import FrameTime, frame_time
from edgeport.graph import Array, Graph, Tensor, unique_names
from edgeport.graph.features import feature_scalings
from edgeport.graph.states import nonzero_initial_states, state_pairs
from edgeport.hardware import Target
from edgeport.heads import Head
from edgeport.manifest import FORMAT, Json, Preprocessing
from edgeport.npu import Compiled
from edgeport.quantize import LayerError, Samples
from edgeport.simulate import Verification


@dataclass(frozen=True)
class Accuracy:
    """The accuracy lost to quantization, measured on the samples."""

    float_graph: Graph = field(repr=False)
    """Takes and gives the same real values as the int8 graph."""
    calibration_samples: int
    generated: bool
    held_out: bool
    """Whether samples were kept out of calibration for `agreement`. Very few cannot be spared.

    `agreement.calibration_samples` counts the calibration samples that were compared as well.
    """
    agreement: Agreement
    layers: dict[str, LayerError] = field(repr=False)
    """By the name of the layer's result."""
    float_scores: Scores | None = field(default=None, repr=False)
    """On the labelled data, if there is some."""

    def worst_layers(self, count: int = 5) -> list[LayerError]:
        """Those that add the most error of their own."""
        return sorted(self.layers.values(), key=lambda error: -error.own)[:count]


@dataclass(frozen=True)
class Compression:
    """How many layers have coarser weights, and Vela's figures for the same build with the finest ones."""

    layers: int
    finest_cycles: int
    finest_flash_bytes: int


@dataclass(frozen=True)
class Build:
    name: str
    source: str
    """The source model's file name."""
    target: Target
    settings: Json
    """The options that shaped the result."""
    graph: Graph = field(repr=False)
    """The contents of `NAME_int8.tflite`."""
    compiled: Compiled
    preprocessing: Preprocessing | None
    head: Head | None = field(repr=False)
    findings: list[Finding]
    samples: Samples = field(repr=False)
    """Real values for the graph's inputs: the user's where there are some, else generated."""
    verification: Verification
    accuracy: Accuracy | None = None
    """None where the source was int8 already."""
    evaluation: Evaluation | None = field(default=None, repr=False)
    """The scores on labelled data, if `data` was given."""
    unfused: Compiled | None = None
    """Plain Vela's result, for a board whose own build runs Vela on the int8 file."""
    constants: dict[str, Array] = field(default_factory=dict, repr=False)
    """The source's outputs that depend on no input."""
    remainder: str | None = None
    """The name of the file that holds the post-processing that was cut off, if no known head decodes it."""
    files: list[Path] = field(default_factory=list)
    camera: tuple[int, int] | None = None
    """The (width, height) of the frames that `frame` is estimated for."""
    compression: Compression | None = None
    """None where all weights are the finest."""
    front_end: Graph | None = None
    """The signal processing that was cut off before the network."""

    @property
    def front_end_file(self) -> str | None:
        return f"{self.name}_front_end.tflite" if self.front_end else None

    @property
    def frame(self) -> FrameTime | None:
        """The time of a whole frame; None where the input is not a picture."""
        shape = self.graph.inputs[0].shape
        return frame_time(shape, self.preprocessing, self.head, self.compiled, self.target, self.camera)

    @property
    def npu(self) -> Json:
        return self.compiled.summary(self.target)

    @property
    def example(self) -> list[Array]:
        """One sample, as the graph's inputs store it."""
        return self.graph.stored(self.samples[0])

    def to_json(self) -> Json:
        """`NAME.json`, which docs/manifest.md describes."""
        graph, accuracy, names = self.graph, self.accuracy, unique_names(self.graph)
        features = {index: scaling.to_json() for index, scaling in feature_scalings(graph).items()}
        return {
            "format": FORMAT,
            "name": self.name,
            "source": self.source,
            "target": self.target.name,
            "board": self.target.to_json(),
            "versions": {
                "edgeport": version("edgeport"),
                "vela": self.compiled.vela_version,
                "litert": version("ai-edge-litert"),
            },
            "settings": self.settings,
            "preprocessing": self.preprocessing and self.preprocessing.to_json(),
            "head": self.head and self.head.to_json(),
            "inputs": [_port(tensor, names[tensor]) | features.get(i, {}) for i, tensor in enumerate(graph.inputs)],
            "outputs": [_port(tensor, names[tensor]) for tensor in graph.outputs],
            "states": _states(graph),
            "int16_tensors": [names[t] for t in graph.tensors() if t.dtype == "int16" and not t.is_constant],
            "constants": {name: value.tolist() for name, value in self.constants.items()},
            "remainder": self.remainder,
            "front_end": self.front_end_file,
            "calibration": accuracy and {"samples": accuracy.calibration_samples, "generated": accuracy.generated},
            "agreement": accuracy and accuracy.agreement.to_json() | {"held_out": accuracy.held_out},
            "evaluation": self.evaluation and self.evaluation.to_json(),
            "worst_layers": [_rounded(error) for error in accuracy.worst_layers()] if accuracy else [],
            "verification": self.verification.to_json(),
            "findings": [finding.to_json() for finding in self.findings],
            "npu": self.npu,
            "frame": self.frame and self.frame.to_json(),
            "compression": self.compression and asdict(self.compression),
            "npu_unfused": self.unfused and self.unfused.summary(self.target),
        }


def _states(graph: Graph) -> list[Json]:
    initial = {tensor: {"initial": values.ravel().tolist()} for tensor, values in nonzero_initial_states(graph).items()}
    return [
        {"input": graph.inputs.index(state_in), "output": graph.outputs.index(state_out), **initial.get(state_in, {})}
        for state_in, state_out in state_pairs(graph)
    ]


def _port(tensor: Tensor, name: str) -> Json:
    quant = None if tensor.is_float else tensor.quant
    scale, zero_point = (quant.scale, quant.zero_point) if quant else (None, None)
    return {"name": name, "shape": list(tensor.shape), "dtype": tensor.dtype, "scale": scale, "zero_point": zero_point}


def _rounded(error: LayerError) -> Json:
    return asdict(error) | {"accumulated": round(error.accumulated, 4), "own": round(error.own, 4)}
