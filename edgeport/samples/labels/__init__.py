"""Labelled data: YOLO, COCO and Pascal VOC for detectors; PNG masks; class folders and `.npz` files for classifiers."""

from edgeport.samples.labels.classification import Examples, read_examples
from edgeport.samples.labels.detection import read_scenes
from edgeport.samples.labels.matching import match_classes, read_names
from edgeport.samples.labels.scenes import Scene, Scenes, Thing

__all__ = ["Examples", "Scene", "Scenes", "Thing", "match_classes", "read_examples", "read_names", "read_scenes"]
