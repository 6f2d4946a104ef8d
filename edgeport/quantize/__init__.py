"""Float graph to integer graph: statistics, ranges, shared scales, weights, apply."""

from edgeport.quantize.quantizer import Effort, Quantizer, Recipe, quantize
from edgeport.quantize.statistics import Samples

__all__ = ["Effort", "Quantizer", "Recipe", "Samples", "quantize"]
