"""Coarsen the weights that matter least until the compiled file fits a budget.

Vela's coder spends about a bit less on each weight when a layer's step doubles, and the layer's error at the model's
outputs then grows fourfold. So the least error for a size comes when every layer pays the same error for a byte:
step = price * sqrt(weights / sensitivity). The price is found by estimate, and corrected by the real compiled size.
"""

from collections.abc import Callable, Mapping

import numpy as np

from edgeport.errors import OverBudget
from edgeport.graph import Array
from edgeport.progress import Progress
from edgeport.quantize import Layer, Quantizer, Samples, sensitivities
from edgeport.search.equivalent import Choice

Compile = Callable[[Mapping[Layer, Array]], Choice]
"""Quantizes with these steps, and compiles."""

_ATTEMPTS = 6
_LOWEST_PRICE, _HIGHEST_PRICE = -60.0, 20.0
_CLOSE_ENOUGH = 0.01
_FEWEST_LEVELS = 2
"""No channel's largest weight is rounded to less than this."""


def within_flash(
    quantizer: Quantizer, samples: Samples, choice: Choice, budget: int, compile_: Compile, progress: Progress
) -> Choice:
    """The most accurate weights found whose file takes at most `budget` bytes. `choice` has the finest ones."""
    if choice.compiled.flash_bytes <= budget:
        return choice
    shapes = {
        layer: np.sqrt(layer.matrix.size / sensitivity)
        for layer, sensitivity in sensitivities(quantizer, samples, progress).items()
    }
    smallest, best = choice.compiled.flash_bytes, None
    price, aim = _LOWEST_PRICE, budget * (1 - _CLOSE_ENOUGH / 3)
    for attempt in range(_ATTEMPTS if shapes else 0):
        progress("Fitting the flash budget", attempt, _ATTEMPTS)
        unmodelled = choice.compiled.flash_bytes - _estimated_bytes(_steps(shapes, price))
        previous, price = price, _price_for(shapes, aim - unmodelled)
        if price == previous:
            break
        choice = compile_(_steps(shapes, price))
        size = choice.compiled.flash_bytes
        smallest = min(smallest, size)
        if size > budget:
            aim -= budget * _CLOSE_ENOUGH / 3 * attempt
        elif best is None or size > best.compiled.flash_bytes:
            best = choice
        if budget * (1 - _CLOSE_ENOUGH) <= size <= budget:
            break
    if best is None:
        raise OverBudget(
            f"The model does not fit a flash budget of {budget / 1024:,.1f} KiB: with the coarsest weights tried, it "
            f"takes {smallest / 1024:,.1f} KiB.",
            "Raise --flash-budget, keep fewer classes with --classes, or train a smaller model.",
        )
    return best


def _steps(shapes: Mapping[Layer, Array], price: float) -> dict[Layer, Array]:
    """`price` is a power of two."""
    steps = {}
    for layer, shape in shapes.items():
        finest = layer.finest_scales
        steps[layer] = np.clip(shape * 2.0**price, finest, finest * 127 / _FEWEST_LEVELS)
    return steps


def _estimated_bytes(steps: Mapping[Layer, Array]) -> float:
    """The entropy of Laplacian weights of each channel's spread."""
    bits = 0.0
    for layer, step in steps.items():
        bits += layer.matrix.shape[2] * np.log2(1 + (2 * np.e * layer.spread / step) ** 2).sum() / 2
    return bits / 8


def _price_for(shapes: Mapping[Layer, Array], size: float) -> float:
    low, high = _LOWEST_PRICE, _HIGHEST_PRICE
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if _estimated_bytes(_steps(shapes, middle)) > size else (low, middle)
    return high
