"""Convert TFLite operators to the canonical forms that the rest of edgeport handles, with one function for each."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from edgeport.graph import ABSENT, Op, OpType, Quant, Tensor, data_input
from edgeport.graph.ops import ELEMENTWISE, PADS, POOLS, REDUCTIONS, RESIZES, SLICES, WEIGHTED, op_types, output_shapes
from edgeport.graph.schema import DTYPE_CODES
from edgeport.importers.tflite.unrolling import SequenceBuilder, unroll_lstm

Converter = Callable[[SequenceBuilder, Op], Tensor | list[Tensor]]
"""Takes an operator whose inputs are static, and returns the tensors that replace its outputs."""

_KEPT = ELEMENTWISE | POOLS | REDUCTIONS | RESIZES | PADS | op_types(
    "ARG_MAX", "ARG_MIN", "BATCH_MATMUL", "BROADCAST_TO", "CONCATENATION", "CUMSUM", "DEPTH_TO_SPACE", "SLICE", "SPLIT",
    "L2_NORMALIZATION", "LOCAL_RESPONSE_NORMALIZATION", "LOG_SOFTMAX", "SOFTMAX", "SPACE_TO_DEPTH", "SPLIT_V",
)  # fmt: skip
_SHAPED_BY_LATER_INPUTS = REDUCTIONS | RESIZES | PADS | SLICES | op_types(
    "ARG_MAX", "ARG_MIN", "BATCH_TO_SPACE_ND", "BROADCAST_TO", "EXPAND_DIMS", "RESHAPE", "REVERSE_V2",
    "SPACE_TO_BATCH_ND", "SPLIT_V", "TILE", "TRANSPOSE",
)  # fmt: skip


def shape_parameters(op: Op) -> list[Tensor]:
    """The inputs whose values decide the shape of an operator's output."""
    if op.is_a("SPLIT", "TRANSPOSE_CONV"):
        return op.inputs[:1]
    return op.inputs[1:] if op.type in _SHAPED_BY_LATER_INPUTS else []


def _unchanged(b: SequenceBuilder, op: Op) -> list[Tensor]:
    """The operator itself, with the shapes that its inputs now give it."""
    outputs = [
        replace(tensor, shape=tuple(map(int, shape)), signature=None, extra={})
        for tensor, shape in zip(op.outputs, output_shapes(op), strict=True)
    ]
    if min((size for tensor in outputs for size in tensor.shape), default=0) < 0:
        raise ValueError(f"{op.label} has a window larger than its input")
    b.ops.append(replace(op, outputs=outputs, options=dict(op.options)))
    return outputs


CONVERTERS: dict[OpType, Converter] = {**dict.fromkeys(_KEPT, _unchanged), "UNIDIRECTIONAL_SEQUENCE_LSTM": unroll_lstm}


def _converts(*types: OpType) -> Callable[[Converter], Converter]:
    def register(function: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(types, function))
        return function

    return register


@_converts("SHAPE")
def _shape(b: SequenceBuilder, op: Op) -> Tensor:
    return b.constant(np.array(op.inputs[0].shape, op.output.dtype))


@_converts("RANK")
def _rank(b: SequenceBuilder, op: Op) -> Tensor:
    return b.indices(len(op.inputs[0].shape))


@_converts("ZEROS_LIKE")
def _zeros_like(b: SequenceBuilder, op: Op) -> Tensor:
    return b.constant(op.output.stored(np.zeros(op.inputs[0].shape)), None if op.output.is_float else op.output.quant)


@_converts("CAST", "QUANTIZE")
def _convert(b: SequenceBuilder, op: Op) -> Tensor | list[Tensor]:
    x, y = op.inputs[0], op.output
    return x if x.dtype == y.dtype and (x.is_float or x.quant == y.quant) else _unchanged(b, op)


@_converts("RESHAPE")
def _reshape(b: SequenceBuilder, op: Op) -> Tensor:
    # The oldest files give the shape as an option, beside an input that is no vector.
    by_input = len(op.inputs) > 1 and len(op.inputs[1].shape) == 1
    (shape,) = output_shapes(
        op if by_input else replace(op, inputs=op.inputs[:1], options={"new_shape": (), **op.options})
    )
    if np.prod(shape) != op.inputs[0].size:
        raise ValueError(f"{op.label} cannot reshape {list(op.inputs[0].shape)} to {list(shape)}")
    return b.view(op.inputs[0], shape)


@_converts("SQUEEZE")
def _squeeze(b: SequenceBuilder, op: Op) -> Tensor:
    x = op.inputs[0]
    return b.view(x, np.broadcast_to(0, x.shape).squeeze(op.options.get("squeeze_dims") or None).shape)


@_converts("EXPAND_DIMS")
def _expand_dims(b: SequenceBuilder, op: Op) -> Tensor:
    x, axis = op.inputs
    return b.view(x, np.expand_dims(np.broadcast_to(0, x.shape), axis.value.item()).shape)


@_converts("PACK")
def _pack(b: SequenceBuilder, op: Op) -> Tensor:
    return b.stack(op.inputs, op.options.get("axis", 0))


@_converts("UNPACK")
def _unpack(b: SequenceBuilder, op: Op) -> list[Tensor]:
    return [b.item(op.inputs[0], op.options.get("axis", 0), index) for index in range(len(op.outputs))]


@_converts("GATHER")
def _gather(b: SequenceBuilder, op: Op) -> Tensor | list[Tensor]:
    x, indices = op.inputs
    if op.options.get("batch_dims"):
        raise NotImplementedError("it gathers separately for each item of a batch")
    if indices.is_constant and indices.shape == ():
        return b.item(x, op.options.get("axis", 0), indices.value.item())
    return _unchanged(b, op)


@_converts("EMBEDDING_LOOKUP")
def _embedding_lookup(b: SequenceBuilder, op: Op) -> Tensor:
    return b.op("GATHER", op.inputs[1], op.inputs[0], axis=0)


@_converts("TRANSPOSE")
def _transpose(b: SequenceBuilder, op: Op) -> Tensor:
    (y,) = _unchanged(b, op)
    b.note_view(y, op.inputs[0], op.inputs[1].value.tolist())
    return y


@_converts("REVERSE_V2")
def _reverse(b: SequenceBuilder, op: Op) -> Tensor:
    x = op.inputs[0]
    axes = [axis % len(x.shape) for axis in op.inputs[1].value.ravel().tolist()]
    if len(axes) == 1 and b.is_stack(x, axes[0]):
        return b.stack([b.item(x, axes[0], index) for index in reversed(range(x.shape[axes[0]]))], axes[0])
    (y,) = _unchanged(b, op)
    if len(axes) == 1:
        b.note_view(y, x, range(len(x.shape)), axes[0])
    return y


@_converts("STRIDED_SLICE")
def _strided_slice(b: SequenceBuilder, op: Op) -> Tensor:
    """A slice without masks that keeps every axis, then a reshape for the axes that the masks add or drop."""
    x, index = op.inputs[0], _numpy_index(op)
    shape = np.broadcast_to(0, x.shape)[tuple(index)].shape
    parts = [part for part in index if part is not None]
    spans = [
        range(size)[part if isinstance(part, slice) else slice(part, part + 1 or None)]
        for size, part in zip(x.shape, parts, strict=True)
    ]
    cut = [axis for axis, span in enumerate(spans) if span != range(x.shape[axis])]
    if len(cut) == 1 and len(spans[cut[0]]) == 1:
        x = b.item(x, cut[0], spans[cut[0]].start)
    elif cut:
        # A backward slice that includes index 0 must end before it, where -1 would count from the far end.
        ends = [span.stop if span.stop >= 0 else -size - 1 for span, size in zip(spans, x.shape, strict=True)]
        bounds = [span.start for span in spans], ends, [span.step for span in spans]
        x = b.op("STRIDED_SLICE", x, *map(b.indices, bounds))
    return b.view(x, shape)


def _numpy_index(op: Op) -> list[slice | int | None]:
    """One entry for each of the input's axes, and None for each new one."""
    index: list[slice | int | None] = []
    ellipsis = None
    for place, (begin, end, step) in enumerate(zip(*(t.value.tolist() for t in op.inputs[1:4]), strict=True)):
        masks = {name for name, bits in op.options.items() if name.endswith("_mask") and bits >> place & 1}
        end += begin if op.options.get("offset") else 0
        if "ellipsis_mask" in masks:
            ellipsis = len(index)
        elif "new_axis_mask" in masks:
            index.append(None)
        elif "shrink_axis_mask" in masks:
            index.append(0 if "begin_mask" in masks else begin)
        else:
            index.append(slice(None if "begin_mask" in masks else begin, None if "end_mask" in masks else end, step))
    place = len(index) if ellipsis is None else ellipsis
    index[place:place] = [slice(None)] * (len(op.inputs[0].shape) - len(index) + index.count(None))
    return index


@_converts("TILE")
def _tile(b: SequenceBuilder, op: Op) -> Tensor | list[Tensor]:
    """Keras 3 upsamples by tiling a new axis after the height, and then one after the width."""
    x, times = op.inputs[0], op.inputs[1].value.tolist()
    image, axis = b.unreshaped(x), int(np.argmax(times))
    if len(image.shape) == 4 < len(x.shape) and x.shape[axis] == 1 and np.prod(times) == times[axis]:
        for side in (2, 1):
            if np.prod(x.shape[:axis]) == np.prod(image.shape[: side + 1]):
                size = [image.shape[at] * (times[axis] if at == side else 1) for at in (1, 2)]
                return b.view(b.upsample(image, size), output_shapes(op)[0])
    return _unchanged(b, op)


@_converts("ADD_N")
def _add_n(b: SequenceBuilder, op: Op) -> Tensor:
    return reduce(lambda total, term: b.op("ADD", total, term), op.inputs)


@_converts(*WEIGHTED)
def _weighted(b: SequenceBuilder, op: Op) -> Tensor | list[Tensor]:
    x, weights = data_input(op), op.inputs[1]
    *operands, bias = [*op.inputs, ABSENT][: 4 if op.type == "TRANSPOSE_CONV" else 3]
    if not weights.is_constant and x.is_float:
        if op.type != "FULLY_CONNECTED":
            raise NotImplementedError("its weights are computed at run time")
        return _matrix_product(b, op, bias)
    if op.options.get("weights_format"):
        raise NotImplementedError("its weights are stored shuffled")
    if bias is ABSENT:
        channels = weights.shape[3 if op.type == "DEPTHWISE_CONV_2D" else 0]
        if x.is_float or not x.quant or not weights.quant:
            bias = b.constant(np.zeros(channels, np.float32), name="bias")
        else:
            wide = x.dtype == "int16" and op.options.get("quantized_bias_type") != DTYPE_CODES["int32"]
            quant = Quant.of(np.multiply(weights.quant.scales, x.quant.scale))
            bias = b.constant(np.zeros(channels, np.int64 if wide else np.int32), quant, "bias")
    options = dict(op.options)
    if op.type == "DEPTHWISE_CONV_2D":  # Some exporters leave this 0, or wrong; LiteRT works it out from the shapes.
        options["depth_multiplier"] = weights.shape[3] // x.shape[3]
    if x.is_float:
        options = {k: v for k, v in options.items() if k not in ("asymmetric_quantize_inputs", "quantized_bias_type")}
    return _unchanged(b, replace(op, inputs=[*operands, bias], options=options))


def _matrix_product(b: SequenceBuilder, op: Op, bias: Tensor) -> Tensor:
    """FULLY_CONNECTED is how converters write a product of two activations, as in attention."""
    x, weights = op.inputs[:2]
    rows = b.view(x, (x.size // weights.shape[1], weights.shape[1]))
    y = b.op("BATCH_MATMUL", rows, weights, adj_y=True)
    if bias is not ABSENT:
        y = b.op("ADD", y, bias)
    return b.view(b.activate(y, op), output_shapes(op)[0])


@_converts("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _batch_blocks(b: SequenceBuilder, op: Op) -> list[Tensor]:
    """Only sized here: dilation.py folds each pair into the convolution between them."""
    x, block, margins = op.inputs[0], op.inputs[1].value, op.inputs[2].value.sum(axis=1)
    sizes, rest = np.array(x.shape[1 : 1 + len(block)]), x.shape[1 + len(block) :]
    if op.type == "SPACE_TO_BATCH_ND":
        shape = (x.shape[0] * block.prod(), *(sizes + margins) // block, *rest)
    else:
        shape = (x.shape[0] // block.prod(), *sizes * block - margins, *rest)
    return b.multi(op.type, *op.inputs, shapes=[shape])
