"""Matrix products and Fourier transforms. A constant factor or a Fourier basis becomes a layer's weights."""

from math import prod

import numpy as np

from edgeport.graph import Array, Tensor
from edgeport.importers.onnx.registry import Node, Unsupported, constant_value, operator

LARGEST_MATRIX_SIDE = 2048
"""For `mix_along`: a larger matrix would take more flash than most whole models."""
_LIMITS = f"Constant settings; at most {LARGEST_MATRIX_SIDE} points"


def mix_along(b: Node, x: Tensor, axis: int, matrix: Array) -> Tensor:
    """Any linear map of one axis, given as [out, in], as a dense layer."""
    return b.move_axis(b.dense(b.move_axis(x, axis, -1), np.ascontiguousarray(matrix, np.float32)), -1, axis)


@operator("MatMul", limits="Floats")
def matmul(b: Node, x: Tensor, y: Tensor) -> Tensor:
    if not x.is_float:
        raise Unsupported("it multiplies integers")
    left = x if len(x.shape) > 1 else b.reshape(x, (1, -1))
    right = y if len(y.shape) > 1 else b.reshape(y, (-1, 1))
    if left.shape[-1] != right.shape[-2]:
        raise ValueError("their inner dimensions differ")
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if right.is_constant and prod(right.shape[:-2]) == 1:
        product = b.dense(left, b.transpose(b.reshape(right, right.shape[-2:]), (1, 0)))
    elif left.is_constant and prod(left.shape[:-2]) == 1:
        product = b.move_axis(b.dense(b.move_axis(right, -1, -2), b.reshape(left, left.shape[-2:])), -1, -2)
    else:
        product = b.op("BATCH_MATMUL", left, right)
    return b.reshape(product, (*batch, *x.shape[-2:-1], *(y.shape[-1:] if len(y.shape) > 1 else ())))


@operator("Gemm", limits="Floats")
def gemm(
    b: Node,
    x: Tensor,
    y: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    x, y = (b.move_axis(t, -1, -2) if flag and len(t.shape) > 1 else t for t, flag in ((x, transA), (y, transB)))
    plain_bias = alpha == beta == 1 and bias and bias.is_constant and bias.shape == y.shape[1:]
    if y.is_constant and plain_bias and x.is_float and x.shape[1:] == y.shape[:1]:
        return b.dense(x, b.transpose(y, (1, 0)), bias)
    product = b.scale(matmul(b, x, y), alpha)
    return b.op("ADD", product, b.scale(bias, beta)) if bias and beta else product


@operator("Einsum", limits="One or two float operands; no repeated index in one operand")
def einsum(b: Node, *tensors: Tensor, equation: str) -> Tensor:
    """Sum out what only one operand has, and then the rest is one batched matrix product."""
    terms, result = _indices(equation, tensors)
    if len(tensors) > 2 or any(len(set(term)) < len(term) for term in terms) or not tensors[0].is_float:
        raise Unsupported(f"{equation} is not a transpose, a sum or a matrix product of floats")
    operands = []
    for position, (x, term) in enumerate(zip(tensors, terms, strict=True)):
        elsewhere = result + "".join(terms[:position] + terms[position + 1 :])
        if summed := [axis for axis, index in enumerate(term) if index not in elsewhere]:
            x = b.reduce("SUM", x, summed, keep_dims=False)
        operands.append((x, [index for index in term if index in elsewhere]))
    (x, order), *others = operands
    for y, other in others:
        sizes = dict(zip(order, x.shape, strict=True)) | dict(zip(other, y.shape, strict=True))
        batch = [index for index in order if index in other and index in result]
        inner = [index for index in order if index not in result]
        rows, columns = [i for i in order if i not in other], [i for i in other if i not in order]
        x, y = (
            b.reshape(
                b.transpose(tensor, [own.index(index) for group in groups for index in group]),
                [prod(sizes[index] for index in group) for group in groups],
            )
            for tensor, own, groups in ((x, order, (batch, rows, inner)), (y, other, (batch, inner, columns)))
        )
        order = batch + rows + columns
        x = b.reshape(matmul(b, x, y), [sizes[index] for index in order])
    return b.transpose(x, [order.index(index) for index in result])


def _indices(equation: str, tensors: tuple[Tensor, ...]) -> tuple[list[str], str]:
    """Each operand's indices and the result's, with digits for the axes of an ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    written = left.split(",")
    counts = [len(x.shape) - len(term.replace("...", "")) for x, term in zip(tensors, written, strict=True)]
    digits = "0123456789"[: max(counts)]
    terms = [term.replace("...", digits[len(digits) - count :]) for term, count in zip(written, counts, strict=True)]
    once = "".join(sorted(index for index in left if index.isalpha() and left.count(index) == 1))
    return terms, right.replace("...", digits) if arrow else digits + once


@operator("STFT", limits=_LIMITS)
def stft(
    b: Node, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int = 1
) -> Tensor:
    points = window.size if window else constant_value(length, "its length").item() if length else x.shape[1]
    signal = b.reshape(x, (x.shape[0], 1, x.shape[1], -1))
    basis = _basis(points, points // 2 + 1 if onesided else points, signal.shape[3], -1)
    if window:
        basis = basis * constant_value(window, "its window")[:, None]
    frames = b.conv(signal, basis[:, None], stride=(1, constant_value(step, "its step").item()), padding="VALID")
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
        axis = int(constant_value(along, "its axis").item()) if along else -2 if b.opset >= 20 else 1
    points = constant_value(length, "its length").item() if length else x.shape[axis]
    used = min(points, x.shape[axis])
    basis = _basis(points, points // 2 + 1 if onesided else points, x.shape[-1], 1 if inverse else -1)[:, :used]
    rows = b.move_axis(b.slice(x, axis, 0, used), axis, -2)
    weights = basis.reshape(len(basis), -1) / (points if inverse else 1)
    y = b.dense(b.reshape(rows, (-1, weights.shape[1])), weights)
    return b.move_axis(b.reshape(y, (*rows.shape[:-2], -1, 2)), -2, axis)


def _basis(points: int, bins: int, parts: int, sign: int) -> Array:
    """The DFT matrix [bins * 2, points, parts]. `parts` is 1 for a real signal and 2 for a complex one."""
    if points > LARGEST_MATRIX_SIDE:
        raise Unsupported(f"it has more than {LARGEST_MATRIX_SIDE} points; compute the features in firmware")
    waves = np.exp(sign * 2j * np.pi * np.outer(np.arange(bins), np.arange(points)) / points)
    responses = waves[:, :, None] * np.array([1, 1j])[:parts]
    return np.stack([responses.real, responses.imag], 1).reshape(bins * 2, points, parts)
