"""Catch the weights of a diverged training run, and let deliberate infinities through."""

import numpy as np

from edgeport.errors import NonFiniteWeights
from edgeport.graph import OPAQUE, Graph, Op, Tensor

_BOUNDS = frozenset(
    {"MAXIMUM", "MINIMUM", "PADV2", "SELECT_V2", "EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"}
)
_SHOWN = 5


def require_finite_weights(graph: Graph) -> None:
    layers = list(
        dict.fromkeys(op.label for op in graph.ops if op.type != OPAQUE and any(_broken(op, x) for x in op.inputs))
    )
    if layers:
        others = f" and {len(layers) - _SHOWN} more" if len(layers) > _SHOWN else ""
        raise NonFiniteWeights(
            f"The weights of {', '.join(layers[:_SHOWN])}{others} hold NaN or infinity.",
            "Training diverged or a float16 export overflowed: export an earlier checkpoint, in float32.",
            layers=layers,
        )


def _broken(op: Op, tensor: Tensor) -> bool:
    if tensor.data is None or not tensor.is_float or np.isfinite(tensor.data).all():
        return False
    # An attention mask is zeros and -inf, or a matrix of biases with -inf among them.
    zeros = bool(((tensor.data == 0) | np.isinf(tensor.data)).all())
    is_mask = op.type == "ADD" and not np.isposinf(tensor.data).any() and (zeros or min((1, 1, *tensor.shape)[-2:]) > 1)
    return bool(np.isnan(tensor.data).any()) or not (op.type in _BOUNDS or is_mask)
