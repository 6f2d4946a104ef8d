"""Fourier transforms, as products with their bases. Complex numbers are a last axis of two."""

import numpy as np

from edgeport.graph import Array, Tensor
from edgeport.importers.onnx.operators.linear import LARGEST_MATRIX_SIDE
from edgeport.importers.onnx.registry import Node, Unsupported, known, operator

_LIMITS = f"Constant settings; at most {LARGEST_MATRIX_SIDE} points"


@operator("STFT", limits=_LIMITS)
def stft(
    b: Node, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int = 1
) -> Tensor:
    points = window.size if window else known(length, "its length").item() if length else x.shape[1]
    signal = b.reshape(x, (x.shape[0], 1, x.shape[1], -1))
    basis = _basis(points, points // 2 + 1 if onesided else points, signal.shape[3], -1)
    if window:
        basis = basis * known(window, "its window")[:, None]
    frames = b.conv(signal, basis[:, None], stride=(1, known(step, "its step").item()), padding="VALID")
    return b.reshape(frames, (x.shape[0], frames.shape[2], -1, 2))


@operator("DFT", limits=_LIMITS + "; no one-sided inverse")
def dft(
    b: Node,
    x: Tensor,
    length: Tensor | None = None,
    along: Tensor | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    if inverse and onesided:
        raise Unsupported("it is a one-sided inverse transform")
    if axis is None:
        axis = int(known(along, "its axis").item()) if along else -2 if b.opset >= 20 else 1
    points = known(length, "its length").item() if length else x.shape[axis]
    used = min(points, x.shape[axis])
    basis = _basis(points, points // 2 + 1 if onesided else points, x.shape[-1], 1 if inverse else -1)[:, :used]
    rows = b.move_axis(b.slice(x, axis, 0, used), axis, -2)
    weights = basis.reshape(len(basis), -1) / (points if inverse else 1)
    y = b.dense(b.reshape(rows, (-1, weights.shape[1])), weights)
    return b.move_axis(b.reshape(y, (*rows.shape[:-2], -1, 2)), -2, axis)


def _basis(points: int, bins: int, parts: int, sign: int) -> Array:
    """[bins * 2, points, parts], where a real signal has one part and a complex one has two."""
    if points > LARGEST_MATRIX_SIDE:
        raise Unsupported(f"it has more than {LARGEST_MATRIX_SIDE} points; compute the features in firmware")
    waves = np.exp(sign * 2j * np.pi * np.outer(np.arange(bins), np.arange(points)) / points)
    responses = waves[:, :, None] * np.array([1, 1j])[:parts]
    return np.stack([responses.real, responses.imag], 1).reshape(bins * 2, points, parts)
