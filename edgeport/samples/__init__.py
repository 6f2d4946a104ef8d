"""Find, read and preprocess calibration and labelled data."""

from edgeport.samples.calibration import Calibration, calibration
from edgeport.samples.intake import Overrides
from edgeport.samples.lazy import Lazy, Sample, spread
from edgeport.samples.pictures import normalise

__all__ = ["Calibration", "Lazy", "Overrides", "Sample", "calibration", "normalise", "spread"]
