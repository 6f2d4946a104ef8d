"""Loops over the stages below: equivalent graphs, a schedule or an input size that fits, and a flash budget."""

from edgeport.search.equivalent import Candidate, Choice, best_of, same_operators, variants
from edgeport.search.fit import input_size_that_fits, overflows, with_less_memory
from edgeport.search.flash import within_flash

__all__ = [
    "Candidate",
    "Choice",
    "best_of",
    "input_size_that_fits",
    "overflows",
    "same_operators",
    "variants",
    "with_less_memory",
    "within_flash",
]
