"""Find, read and preprocess calibration and labelled data."""

from edgeport.options import PreprocessingOptions
from edgeport.samples.calibration import Calibration, calibration
from edgeport.samples.input_spec import InputSpec
from edgeport.samples.lazy import Lazy, Sample, spread
from edgeport.samples.pictures import Placement, fit, input_values, read_picture
from edgeport.samples.saturation import state_limits
from edgeport.samples.sets import SampleSet, from_arrays, from_pictures, input_kind_findings, picture_shape

Intake, Overrides = InputSpec, PreprocessingOptions  # Their released names.

__all__ = [
    "Calibration",
    "InputSpec",
    "Intake",
    "Lazy",
    "Overrides",
    "Placement",
    "Sample",
    "SampleSet",
    "calibration",
    "fit",
    "from_arrays",
    "from_pictures",
    "input_kind_findings",
    "input_values",
    "picture_shape",
    "read_picture",
    "spread",
    "state_limits",
]
