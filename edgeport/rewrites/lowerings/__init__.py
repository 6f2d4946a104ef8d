"""Rewrites to equivalent forms that Vela places on the NPU, or that cost it less."""

from edgeport.rewrites.driver import Rewrite
from edgeport.rewrites.lowerings import channel_order, input_scaling, split_convolution
from edgeport.rewrites.simplifications import same_padding
from edgeport.targets import Target

INTO_FIRST_LAYER = (channel_order.fold_channel_order, input_scaling.fold_into_layer_below)


def for_target(target: Target) -> tuple[Rewrite, ...]:
    return (*INTO_FIRST_LAYER, same_padding.same_padding_at_this_size, split_convolution.split_convolution)
