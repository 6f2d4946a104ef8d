"""Float against int8, task metrics on labelled data, and running a model on one's own input."""

from edgeport.evaluate.agreement import Agreement, agreement
from edgeport.evaluate.pictures import draw
from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.running import Found, Run
from edgeport.evaluate.scores import Evaluation, Scores
from edgeport.evaluate.scoring import score_graph

__all__ = ["Agreement", "Evaluation", "Found", "Predictor", "Run", "Scores", "agreement", "draw", "score_graph"]
