"""Float against int8, task metrics on labelled data, and running a model on one's own input."""

from edgeport.evaluate.agreement import Agreement, agreement
from edgeport.evaluate.scores import Evaluation, Scores
from edgeport.evaluate.scoring import score_graph

__all__ = ["Agreement", "Evaluation", "Scores", "agreement", "score_graph"]
