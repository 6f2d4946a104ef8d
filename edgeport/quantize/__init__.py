"""Post-training quantization: a float graph and samples become an integer graph. Start at `quantizer.py`."""

from edgeport.quantize.calibration import Samples
from edgeport.quantize.layer_errors import LayerError, layer_errors
from edgeport.quantize.quantizer import Quantizer, Recipe, quantize
from edgeport.quantize.sensitivity import sensitivities
from edgeport.quantize.sharing import needs_samples
from edgeport.quantize.weights import WeightLayer

__all__ = [
    "LayerError",
    "Quantizer",
    "Recipe",
    "Samples",
    "WeightLayer",
    "layer_errors",
    "needs_samples",
    "quantize",
    "sensitivities",
]
