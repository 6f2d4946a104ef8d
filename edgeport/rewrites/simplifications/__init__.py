"""Rewrites that make a graph smaller and more regular, whatever it will run on and at whatever size."""

from edgeport.rewrites.simplifications import (
    activations,
    constants,
    dense,
    duplicates,
    hard_swish,
    hints,
    identities,
    layout,
    moves,
    output_scaling,
    reshape_sinking,
    same_padding,
    slices,
    spellings,
)

PASSES = (constants.fold_constants, hints.spread_hints, duplicates.merge_duplicates, layout.choose_layouts)
REWRITES = (
    spellings.squeeze_as_reshape,
    spellings.split_as_slices,
    spellings.slice_without_masks,
    spellings.gather_as_slice,
    spellings.pack_as_concatenation,
    spellings.zero_padding,
    identities.drop_identity,
    identities.drop_copy,
    identities.drop_neutral_arithmetic,
    slices.merge_slices,
    slices.slice_one_part,
    moves.merge_reshapes,
    moves.merge_transposes,
    dense.constant_matmul_as_dense,
    dense.reorder_dense_columns,
    dense.reorder_dense_rows,
    hard_swish.recognise_hard_swish,
    output_scaling.fold_into_layer_above,
    output_scaling.merge_arithmetic,
    activations.fuse_activation,
    same_padding.same_padding_at_any_size,
    reshape_sinking.sink_reshape,
)
