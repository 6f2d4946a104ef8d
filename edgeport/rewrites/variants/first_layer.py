"""Pack neighbouring pixels into channels for a strided convolution on few channels: the NPU multiplies 8 at a time.

x [H, W, 3] -> CONV_2D 3x3, stride 2   =>   RESHAPE to [H, W / 2, 6] -> CONV_2D 3x2, stride (2, 1)
"""

import numpy as np

from edgeport.graph import Graph, Op, Tensor
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import Editor, rewrite, run
from edgeport.rewrites.simplifications.redundancy import merge_duplicates
from edgeport.rewrites.weights import clone_layer, is_grouped, parameters, with_data
from edgeport.rewrites.windows import pad_or_crop, unpadded

_BLOCK = 8


def with_wider_first_layer(graph: Graph) -> Graph:
    graph = run(graph, rewrites=(widen_first_layer,))
    # Vela would copy the input for a second RESHAPE of it. Other duplicates are copies that a variant made on purpose.
    merge_duplicates(graph, only="RESHAPE")
    graph.prune()
    return graph


@rewrite("CONV_2D")
def widen_first_layer(op: Op, edit: Editor) -> Tensor | None:
    (x, margins), (_, (stride_h, stride), dilations) = unpadded(op, edit), window(op)
    batch, height, width, channels = x.shape
    if stride == 1 or stride * channels > _BLOCK or width % stride or dilations != (1, 1):
        return None
    # Vela miscompiles a reshape of a MIRROR_PAD.
    if edit.writer(x, "MIRROR_PAD") or is_grouped(op) or not (params := parameters(op)):
        return None
    lead = -margins[1][0] % stride
    weights = np.pad(params.weights.value, [(0, 0), (0, 0), (lead, -(lead + params.weights.shape[2]) % stride), (0, 0)])
    weights = weights.reshape(*weights.shape[:2], -1, stride * channels)
    spans = (op.output.shape[1] - 1) * stride_h + weights.shape[1], op.output.shape[2] - 1 + weights.shape[2]
    pairs = edit.reshaped(x, (batch, height, width // stride, stride * channels))
    source = pad_or_crop(pairs, (margins[0][0], (margins[1][0] + lead) // stride), spans, edit)
    return clone_layer(op, edit, source, with_data(params.weights, weights), params.bias, padding="VALID", stride_w=1)
