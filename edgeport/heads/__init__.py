"""Heads: how to recognise, cut and decode a model's outputs. docs/detectors.md describes them."""

from edgeport.heads.decode import Detections
from edgeport.heads.kinds.classifier import Classifier
from edgeport.heads.kinds.pose import HeatMapPose
from edgeport.heads.kinds.segmenter import Segmenter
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
    "HeatMapPose",
    "Segmenter",
    "arrange",
    "head_from_json",
    "misfit",
    "recognise_outputs",
    "select_classes",
]
