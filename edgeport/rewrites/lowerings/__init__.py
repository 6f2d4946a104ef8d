"""Rewrites to equivalent forms that Vela places on the NPU, or that cost it less."""

from edgeport.hardware import Target
from edgeport.rewrites.driver import Rewrite
from edgeport.rewrites.lowerings import (
    arithmetic,
    channel_order,
    channel_scaling,
    groups,
    matmul,
    miscompiled,
    pools,
    ranks,
    reductions,
    residuals,
    resize,
    selection,
    softmax,
    space_to_depth,
    split_convolution,
    squares,
    strides,
    transpose_conv,
)
from edgeport.rewrites.simplifications import same_padding

INTO_WEIGHTS = (
    space_to_depth.recognise_focus,
    space_to_depth.recognise_pixel_shuffle,
    channel_order.recognise_channel_order,
    channel_order.fold_order_into_layer_above,
    channel_order.fold_order_into_layer_below,
    space_to_depth.fold_space_to_depth,
    channel_scaling.fold_into_layer_below,
)
"""These fold work into a layer's weights, where it is free."""
FIRST = (*INTO_WEIGHTS, residuals.fold_residual, squares.normalise_in_two_steps, squares.magnitude_by_projections)
"""These run first, because the other lowerings would break up the patterns that they match."""


def for_target(target: Target) -> tuple[Rewrite, ...]:
    is_u85 = target.family == "ethos-u85"
    return (
        channel_scaling.channel_scaling_as_depthwise,
        channel_scaling.widen_channel_scaling,
        arithmetic.division_as_multiplication,
        arithmetic.sum_as_additions,
        arithmetic.power_as_multiplication,
        arithmetic.expand_l2_normalization,
        arithmetic.expand_log_softmax,
        same_padding.same_padding_at_this_size,
        groups.ungroup_convolution,
        strides.large_stride_as_blocks,
        strides.large_stride_as_slice,
        transpose_conv.transpose_conv_by_phase,
        pools.pad_pool_with_zeros,
        pools.max_pool_in_pieces,
        pools.average_pool_without_same,
        pools.separate_max_pool,
        reductions.reshape_mean,
        reductions.sum_over_one_axis,
        reductions.keep_reduced_axes,
        *(() if is_u85 else (reductions.minimum_as_maximum, miscompiled.copy_transposed_table_before_joining)),
        softmax.two_class_softmax_as_logistic,
        softmax.softmax_in_pieces,
        resize.resize_for_u85 if is_u85 else resize.resize_for_u55,
        space_to_depth.blocks_as_slices,
        matmul.fold_broadcast_axes,
        ranks.merge_axes,
        ranks.lower_transpose,
        ranks.concatenate_in_steps,
        selection.gather_as_selection,
        selection.reverse_as_selection,
        selection.tile_as_selection,
        selection.slice_as_selection,
        miscompiled.activate_before_transpose,
        miscompiled.step_as_pool,
        miscompiled.copy_slice_before_reduction,
        miscompiled.copy_reduction_before_joining,
        miscompiled.mirror_by_selection,
        split_convolution.split_convolution,
    )
