"""Round weights to integers so that a layer's output, rather than each weight, stays close."""

import numpy as np

from edgeport.graph import Array
from edgeport.quantize.moments import Moments

_BLOCK = 96
_DAMPING = 0.01
_DAMPING_PER_MISSING_ROW = 0.1


class Rounder:
    """Rounds one input column at a time, and moves each error onto later columns whose inputs correlate with it.

    This is Babai's nearest-plane method under the inputs' covariance. Without one it rounds to nearest.
    """

    def __init__(self, moments: Moments | None) -> None:
        self._feedback = None
        covariance = None if moments is None else moments.covariance
        if moments is None or covariance is None:
            return
        depth = covariance.shape[1]
        variance = np.diagonal(covariance, axis1=1, axis2=2).copy()
        # The strongest inputs go first, while the most columns remain to make up for their errors.
        self._order = np.argsort(-variance.sum(axis=0), kind="stable")
        # Few rows give a covariance that is mostly chance, so they are trusted less.
        damping = (_DAMPING + _DAMPING_PER_MISSING_ROW * depth / moments.count) * variance.mean(axis=1) + 1e-20
        backwards = self._order[::-1]
        covariance = covariance[:, backwards[:, None], backwards]
        covariance[:, np.arange(depth), np.arange(depth)] += damping[:, None]
        lower = np.linalg.cholesky(covariance)
        lower /= np.diagonal(lower, axis1=1, axis2=2).copy()[:, None, :]
        self._feedback = np.ascontiguousarray(lower[:, ::-1, ::-1].transpose(0, 2, 1))

    def __call__(self, steps: Array) -> Array:
        """`steps` is [groups, outputs, depth]: weights in units of their scale."""
        if self._feedback is None:
            return np.asarray(np.clip(np.rint(steps), -127, 127), np.int8)
        wanted = np.ascontiguousarray(steps[:, :, self._order].transpose(0, 2, 1), np.float32)
        rounded, errors = np.empty_like(wanted), np.empty_like(wanted)
        for start in range(0, wanted.shape[1], _BLOCK):
            block = slice(start, start + _BLOCK)
            adjusted = wanted[:, block] + self._feedback[:, block, :start] @ errors[:, :start]
            for offset in range(adjusted.shape[1]):
                column = start + offset
                carried = self._feedback[:, column, None, start:column] @ errors[:, start:column]
                rounded[:, column] = np.rint(adjusted[:, offset] + carried[:, 0]).clip(-127, 127)
                errors[:, column] = wanted[:, column] - rounded[:, column]
        return rounded.transpose(0, 2, 1)[:, :, np.argsort(self._order)].astype(np.int8)
