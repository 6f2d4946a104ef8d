"""Float against int8, task metrics on labelled data, and running a model on one's own input."""

from edgeport.evaluate.agreement import Agreement, agreement
from edgeport.evaluate.drawing import draw
from edgeport.evaluate.found import Found
from edgeport.evaluate.model import Model
from edgeport.evaluate.options import ModelArguments, ModelOptions
from edgeport.evaluate.running import Run, run_model
from edgeport.evaluate.scores import Evaluation, Scores
from edgeport.evaluate.scoring import evaluate_model, score_graph

__all__ = [
    "Agreement",
    "Evaluation",
    "Found",
    "Model",
    "ModelArguments",
    "ModelOptions",
    "Run",
    "Scores",
    "agreement",
    "draw",
    "evaluate_model",
    "run_model",
    "score_graph",
]
