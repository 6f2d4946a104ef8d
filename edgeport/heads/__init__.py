"""Heads: how to recognise, cut and decode a model's outputs. docs/detectors.md describes them."""

from edgeport.heads.decode import Detections
from edgeport.heads.kinds.classifier import Classifier
from edgeport.heads.kinds.pose import HeatMapPose
from edgeport.heads.kinds.segmenter import Segmenter
from edgeport.heads.match.outputs import recognise_outputs
from edgeport.heads.of_file import head_of_file, recorded_head
from edgeport.heads.record import Detector, Head, head_from_json
from edgeport.heads.surgery.classes import select_classes
from edgeport.heads.surgery.layouts import LAYOUTS, arrange, could_have_layout, misfit

__all__ = [
    "LAYOUTS",
    "Classifier",
    "Detections",
    "Detector",
    "Head",
    "HeatMapPose",
    "Segmenter",
    "arrange",
    "could_have_layout",
    "head_from_json",
    "head_of_file",
    "misfit",
    "recognise_outputs",
    "recorded_head",
    "select_classes",
]
