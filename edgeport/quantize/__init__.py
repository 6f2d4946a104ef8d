"""Float graph to integer graph: statistics, ranges, shared scales, weights, apply."""

from edgeport.quantize.layer_errors import LayerError, layer_errors
from edgeport.quantize.quantizer import Quantizer, Recipe, quantize
from edgeport.quantize.sensitivity import sensitivities
from edgeport.quantize.sharing import needs_samples
from edgeport.quantize.statistics import Samples
from edgeport.quantize.weights import Layer

__all__ = [
    "Layer",
    "LayerError",
    "Quantizer",
    "Recipe",
    "Samples",
    "layer_errors",
    "needs_samples",
    "quantize",
    "sensitivities",
]
