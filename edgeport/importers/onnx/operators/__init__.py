"""One function for each ONNX operator, in files by family. Importing them fills the registry."""

from edgeport.importers.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    indexing,
    linear,
    normalization,
    pooling,
    quantized,
    recurrent,
    reductions,
    resizing,
    shaping,
)

_DATA_DEPENDENT = "the size of its result depends on the data, and the NPU needs static shapes"
_NO_KERNEL = "neither the NPU nor TFLite Micro has a kernel for it"

REFUSALS = {
    **dict.fromkeys(("Compress", "NonMaxSuppression", "NonZero", "Unique"), _DATA_DEPENDENT),
    **dict.fromkeys(("DeformConv", "GridSample", "MaxUnpool", "RoiAlign", "ScatterElements", "TopK"), _NO_KERNEL),
    **dict.fromkeys(
        ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"),
        "the model was quantized dynamically, which the NPU cannot do; convert its float original",
    ),
}
"""Why some common operators are missing from the registry."""
