"""Bit-exact forms of an int8 graph that are quicker on some targets and slower on others. Vela decides."""

from collections.abc import Callable
from functools import partial

from edgeport.graph import Graph
from edgeport.rewrites.driver import run
from edgeport.rewrites.variants import copies, first_layer
from edgeport.rewrites.variants.staging import stage_inputs, stage_outputs

__all__ = ["VARIANTS", "stage_inputs", "stage_outputs"]

VARIANTS: dict[str, Callable[[Graph], Graph]] = {
    "copies as convolutions": partial(run, rewrites=(copies.copy_by_convolution, copies.rescale_by_convolution)),
    "wider first layer": partial(run, rewrites=(first_layer.widen_first_layer,)),
}
