"""Detection and classification heads: recognise, cut, lay out and decode."""

from edgeport.errors import UnreadableModel
from edgeport.heads.arranging import arrange, misfit
from edgeport.heads.classes import select_classes
from edgeport.heads.classifier import Classifier
from edgeport.heads.detector import Detector
from edgeport.heads.head import Detections, Head
from edgeport.heads.layouts import LAYOUTS
from edgeport.heads.outputs import recognise_outputs
from edgeport.manifest import Json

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


def head_from_json(record: Json) -> Head:
    """The inverse of `Head.to_json`."""
    try:
        return Classifier.from_json(record) if record["task"] == "classify" else Detector.from_json(record)
    except (KeyError, TypeError, ValueError) as error:
        raise UnreadableModel("The record of the model's head is damaged.", "Convert the model again.") from error
