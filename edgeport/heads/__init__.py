"""Detection and classification heads. docs/detectors.md describes them, and how to add a family."""

from edgeport.heads.decode import Detections
from edgeport.heads.families.classifier import Classifier
from edgeport.heads.match.outputs import recognise_outputs
from edgeport.heads.record import Detector, Head, head_from_json
from edgeport.heads.surgery.classes import select_classes
from edgeport.heads.surgery.layouts import LAYOUTS, arrange, misfit

__all__ = [
    "LAYOUTS",
    "Classifier",
    "Detections",
    "Detector",
    "Head",
    "arrange",
    "head_from_json",
    "misfit",
    "recognise_outputs",
    "select_classes",
]
