"""Detection and classification heads: recognise, cut, lay out and decode."""

from edgeport.errors import UnreadableModel
from edgeport.heads.classifier import Classifier
from edgeport.heads.detector import Detector
from edgeport.heads.head import Detections, Head
from edgeport.manifest import Json

__all__ = ["Classifier", "Detections", "Detector", "Head", "head_from_json"]


def head_from_json(record: Json) -> Head:
    """The inverse of `Head.to_json`."""
    try:
        return Classifier.from_json(record) if record["task"] == "classify" else Detector.from_json(record)
    except (KeyError, TypeError, ValueError) as error:
        raise UnreadableModel("The record of the model's head is damaged.", "Convert the model again.") from error
