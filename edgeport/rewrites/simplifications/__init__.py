"""Rewrites that make a graph smaller and canonical. They hold for any target and any input size."""

from edgeport.rewrites.simplifications import (
    activations,
    canonicalize,
    dense,
    layout,
    output_scaling,
    redundancy,
    reshapes,
    same_padding,
    slices,
)

PASSES = (redundancy.fold_constants, reshapes.spread_hints, redundancy.merge_duplicates, layout.choose_layouts)
REWRITES = (
    canonicalize.squeeze_as_reshape,
    canonicalize.split_as_slices,
    canonicalize.slice_without_masks,
    canonicalize.gather_as_slice,
    canonicalize.pack_as_concatenation,
    canonicalize.zero_padding,
    redundancy.drop_identity,
    redundancy.drop_copy,
    redundancy.drop_neutral_arithmetic,
    slices.merge_slices,
    slices.slice_one_part,
    reshapes.merge_reshapes,
    reshapes.merge_transposes,
    dense.constant_matmul_as_dense,
    dense.reorder_dense_columns,
    dense.reorder_dense_rows,
    activations.recognise_hard_swish,
    output_scaling.fold_into_layer_above,
    output_scaling.merge_arithmetic,
    activations.fuse_activation,
    same_padding.same_padding_at_any_size,
    reshapes.sink_reshape,
)
