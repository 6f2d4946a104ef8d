"""Compute a convolution whose channels are only read in slices as one convolution for each slice.

CONV_2D -> SiLU -> slice a, slice b   =>   CONV_2D -> SiLU -> a,  CONV_2D -> SiLU -> b

This is the split in YOLOv8's C2f. Vela copies a slice that feeds a concatenation, but lets a convolution write into it.
"""

from itertools import pairwise

from edgeport.graph import Op, Tensor
from edgeport.graph.ops import SLICES, is_static
from edgeport.graph.shapes import slice_ranges
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.simplifications.slices import plain_ranges
from edgeport.rewrites.weights import with_channels

_MAX_PARTS = 8
_BLOCK = 8  # The NPU computes this many channels at once, so narrower parts would waste its time.


@rewrite(*SLICES)
def split_convolution(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    if len(x.shape) != 4 or edit.is_port(x) or edit.reader_count(x) > _MAX_PARTS:
        return None
    readers = edit.readers(x)
    parts = sorted(filter(None, map(_channel_range, readers)), key=lambda part: part.start)
    if len(parts) != len(readers) or any(first.stop > second.start for first, second in pairwise(parts)):
        return None
    if len(parts) > 1 and any(len(part) % _BLOCK for part in parts):
        return None
    joined = any(_is_joined(reader.output, edit) for reader in readers)
    # Once one slice has its own convolution, the others no longer cover all channels, so they are split off too.
    return with_channels(x, slice_ranges(op)[-1], edit) if joined or sum(map(len, parts)) < x.shape[-1] else None


def _is_joined(x: Tensor, edit: Editor) -> bool:
    """Whether a concatenation reads a tensor, directly or after requantization."""
    readers = edit.readers(x)
    rescaled = [after for op in readers if op.type == "QUANTIZE" for after in edit.readers(op.output)]
    return any(op.type == "CONCATENATION" for op in (*readers, *rescaled))


def _channel_range(op: Op) -> range | None:
    """The channels that an operator takes, if it is a slice of nothing but channels."""
    if op.type not in SLICES or not is_static(op) or not (ranges := plain_ranges(op)):
        return None
    return ranges[-1] if ranges[-1].step == 1 and op.output.shape[:-1] == op.inputs[0].shape[:-1] else None
