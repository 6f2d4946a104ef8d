"""One file for each kind of result, named as its head's `kind`."""

from collections.abc import Callable
from typing import Any

from edgeport.evaluate.task import Task
from edgeport.evaluate.tasks.classifier import Classification
from edgeport.evaluate.tasks.detector import Detection
from edgeport.evaluate.tasks.pose import Pose
from edgeport.evaluate.tasks.segmenter import Segmentation
from edgeport.heads import Head

_TASKS: dict[str, Callable[[Any], Task[Any]]] = {
    "classifier": Classification,
    "detector": Detection,
    "pose": Pose,
    "segmenter": Segmentation,
}


def task_of(head: Head) -> Task[Any]:
    return _TASKS[head.kind](head)
