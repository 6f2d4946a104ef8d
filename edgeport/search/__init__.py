"""Plans, the memoised route from a plan to a build, and one file for each strategy that proposes plans."""

from edgeport.search.best import best_build
from edgeport.search.compression import compression_of
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.exploration import survey, target_names
from edgeport.search.frame_rate import build_for_frame_rate, within_flash_limit
from edgeport.search.input_size import with_size_advice
from edgeport.search.plan import Plan
from edgeport.search.remedies import accuracy_findings
from edgeport.search.schedule import overflows_arena, schedule_findings

__all__ = [
    "Candidate",
    "Evaluator",
    "Plan",
    "accuracy_findings",
    "best_build",
    "build_for_frame_rate",
    "compression_of",
    "overflows_arena",
    "schedule_findings",
    "survey",
    "target_names",
    "with_size_advice",
    "within_flash_limit",
]
