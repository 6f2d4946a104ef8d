"""The one carrier between the stages."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from edgeport.findings import Finding
from edgeport.graph import Array, Graph
from edgeport.heads import Head
from edgeport.importers.remainder import Remainder
from edgeport.manifest import ModelMetadata, Preprocessing
from edgeport.quantize import Quantizer, Samples


@dataclass(frozen=True, repr=False)
class Model:
    """A graph, and what the stages so far have learned about it. A stage returns a new one and changes nothing."""

    graph: Graph
    """Its metadata records the state pairs: see `graph/states.py`."""
    head: Head | None = None
    """How to read the outputs; None if edgeport does not know."""
    preprocessing: Preprocessing | None = None
    """How a picture becomes the input; None before lowering, and for a model of other data."""
    findings: list[Finding] = field(default_factory=list)

    # From loading and cutting
    source_metadata: Mapping[str, str] = field(default_factory=dict)
    """What the exporter recorded, such as class names."""
    constants: dict[str, Array] = field(default_factory=dict)
    """The source's outputs that depend on no input."""
    remainder: Remainder | None = None
    """What was cut off, where no head stands for it."""
    front_end: Graph | None = None
    """The signal processing that was cut off before the network. Its output is the network's input."""
    unrecognised: str = ""
    """The check that the outputs failed, as a clause about the model, if they were tried as a detector's."""
    as_given: bool = False
    """Whether this is a file that `compile` takes as it is, so that its size and outputs are not open to change."""

    # From lowering
    samples: Samples = ()
    """Real values for the graph's inputs, to judge and verify it with. They are held out where there are enough."""
    calibration_samples: Samples = ()
    generated: bool = False
    """Whether the samples are generated pictures."""
    float_graph: Graph | None = None
    """The lowered graph before quantization; None where the source is quantized already."""

    # From calibration
    quantizer: Quantizer | None = None

    @property
    def family(self) -> str:
        """The head's family, such as "yolov8"; empty without a head."""
        return self.head.family if self.head else ""

    def with_findings(self, findings: list[Finding]) -> "Model":
        return replace(self, findings=self.findings + findings)

    def with_metadata(self) -> "Model":
        """The model with its preprocessing and head recorded in the graph, from where they reach both files."""
        record = ModelMetadata(self.preprocessing, self.head.to_json() if self.head else None)
        return replace(self, graph=replace(self.graph, metadata=self.graph.metadata | record.to_metadata()))
