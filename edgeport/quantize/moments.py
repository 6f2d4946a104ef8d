"""The mean and covariance of what a layer's weights are multiplied with."""

import numpy as np

from edgeport.graph import Array, Op
from edgeport.graph.shapes import same_padding, window


class Moments:
    """Both have a leading axis of groups: one for a convolution, one for each channel of a depthwise one."""

    def __init__(self, with_covariance: bool) -> None:
        self.count = 0
        self._with_covariance = with_covariance
        self._origin = self._sum = self._products = np.zeros((), np.float32)

    def add(self, rows: Array) -> None:
        """`rows` is [groups, rows, depth]."""
        if self.count == 0:
            # Products are taken about a first estimate of the mean, or float32 would lose a small variance.
            self._origin = rows.mean(axis=1, keepdims=True)
        rows = rows - self._origin
        self.count += rows.shape[1]
        self._sum = self._sum + rows.sum(axis=1, keepdims=True)
        if self._with_covariance:
            products = rows.transpose(0, 2, 1) @ rows
            products += self._products
            self._products = products

    @property
    def mean(self) -> Array:
        """[groups, depth]"""
        return np.asarray(self._origin + self._sum / self.count)[:, 0]

    @property
    def covariance(self) -> Array | None:
        """[groups, depth, depth]"""
        if not self._with_covariance:
            return None
        offset = self._sum / self.count
        return np.asarray(self._products / self.count - offset.transpose(0, 2, 1) * offset)


def as_matrix(op: Op, weights: Array) -> Array:
    """An operator's weights as [groups, outputs, depth], in the order of `patches`."""
    if op.type == "DEPTHWISE_CONV_2D":
        return weights.reshape(-1, weights.shape[3]).T.reshape(op.inputs[0].shape[3], -1, weights[..., 0].size)
    return weights.reshape(1, len(weights), -1)


def from_matrix(op: Op, matrix: Array) -> Array:
    rows = matrix.reshape(-1, matrix.shape[2])
    return np.ascontiguousarray(rows.T if op.type == "DEPTHWISE_CONV_2D" else rows).reshape(op.inputs[1].shape)


def patches(op: Op, values: Array, most: int, rng: np.random.Generator) -> Array:
    """Up to `most` of the windows that `op` reads from a stack of its inputs, as [groups, rows, depth]."""
    if op.type == "FULLY_CONNECTED":
        rows = values.reshape(-1, op.inputs[1].shape[1])
        return rows[None, rng.choice(len(rows), min(most, len(rows)), replace=False)]
    images = values.reshape(-1, *op.inputs[0].shape[1:])
    grid = (len(images), *op.output.shape[1:3])
    positions = int(np.prod(grid))
    image, *corners = np.unravel_index(np.sort(rng.choice(positions, min(most, positions), replace=False)), grid)
    taps, inside = [], []
    for corner, size, kernel, stride, dilation in zip(corners, images.shape[1:3], *window(op), strict=True):
        before = same_padding(size, kernel, stride, dilation)[0] if op.options.get("padding", "SAME") == "SAME" else 0
        wanted = corner[:, None] * stride + np.arange(kernel) * dilation - before
        taps.append(np.clip(wanted, 0, size - 1))
        inside.append(taps[-1] == wanted)
    windows: Array = images[image[:, None, None], taps[0][:, :, None], taps[1][:, None, :]]
    windows[~(inside[0][:, :, None] & inside[1][:, None, :])] = 0
    if op.type == "DEPTHWISE_CONV_2D":
        return windows.reshape(len(windows), -1, windows.shape[3]).transpose(2, 0, 1)
    return windows.reshape(1, len(windows), -1)
