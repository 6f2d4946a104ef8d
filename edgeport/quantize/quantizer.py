"""Post-training quantization in order: equalise, observe, choose ranges, correct biases, round weights, apply."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from edgeport.graph import Graph, Op, Tensor, unique_names
from edgeport.graph.states import state_pairs
from edgeport.options import Effort
from edgeport.progress import Progress, silent
from edgeport.quantize.apply import apply
from edgeport.quantize.bias_correction import correct_biases
from edgeport.quantize.calibration import Samples, gather
from edgeport.quantize.channel_splitting import split_channels
from edgeport.quantize.equalise import equalise
from edgeport.quantize.fallback import plan_int16
from edgeport.quantize.mixed import with_int16_only
from edgeport.quantize.operators import has_weights, only_moves
from edgeport.quantize.sharing import choose_specs, needs_samples, observed_tensors
from edgeport.quantize.weight_statistics import WeightStatistics
from edgeport.quantize.weights import WeightLayer, as_matrix, lies_on_grid
from edgeport.rewrites import without_bias_clashes


@dataclass(frozen=True)
class Recipe:
    activations: str = "int8"
    clip_penalty: float | None = 2.0
    """The range search's weight on clipping error, since real inputs reach further than samples. None: min/max."""
    equalise: bool = True
    """Apply cross-layer equalisation and channel splitting."""
    correct_bias: bool = True
    """Correct each bias for the mean error of its rounded weights."""
    correction_samples: int = 12
    """Samples for correcting each bias for the error accumulated before its layer."""
    compensated_depth: int = 1200
    """Layers with up to this many weights for each output get error-compensated rounding."""
    rows: int = 3072
    """Input windows that each layer draws from the samples to estimate its inputs' covariance."""
    coarse: bool = False
    """Whether coarser weights will be asked for, so that even weights that were int8 before need statistics."""
    gradient_samples: int = 16
    """Samples for the gradients that weight the range search. With none, all values count alike."""
    keep_inputs: bool = False
    """Keep the inputs of layers that may wait for flash, so that they can be coarsened without `coarse`."""

    @classmethod
    def of(cls, effort: Effort, activations: str = "int8", coarse: bool = False) -> "Recipe":
        """A mixed model is calibrated as an int16 one, which has the ranges for both types."""
        recipe = cls("int16" if activations == "mixed" else activations, coarse=coarse)
        if effort == "max":
            return replace(recipe, compensated_depth=4608, rows=16384, correction_samples=128, gradient_samples=128)
        if coarse:
            return replace(recipe, compensated_depth=4608, rows=6144)
        if effort == "fast":
            return replace(recipe, compensated_depth=0, rows=1024, correction_samples=0, gradient_samples=0)
        return recipe

    def for_generated_samples(self) -> "Recipe":
        """Generated pictures reach less far than real ones do, so clipping counts for more."""
        return replace(self, clip_penalty=self.clip_penalty and 4.0)


class Quantizer:
    """Calibrates once, and then makes integer graphs that differ in their weights."""

    def __init__(
        self, graph: Graph, samples: Samples, recipe: Recipe | None = None, progress: Progress = silent
    ) -> None:
        self.recipe = recipe = recipe or Recipe()
        self.graph = graph = graph.copy()
        """The float graph after equalisation. The integer graph's tensors have the same names."""
        if recipe.equalise:
            equalise(graph, samples)
            split_channels(graph, samples)
        for tensor, name in unique_names(graph).items():
            tensor.name = name
        users: defaultdict[Tensor, list[Op]] = defaultdict(list)
        for op in filter(has_weights, graph.ops):
            users[op.inputs[1]].append(op)
        moments = {op: need for ops in users.values() if (need := self._moments_needed(ops)) for op in ops}
        gradient_samples = recipe.gradient_samples if recipe.clip_penalty and needs_samples(graph) else 0
        keep_inputs = recipe.keep_inputs and gradient_samples > 0
        self.weight_statistics = weights = WeightStatistics(graph, moments, len(samples), keep_inputs)
        statistics = gather(graph, samples, observed_tensors(graph), moments, gradient_samples, progress, weights)
        observed, states, flat = statistics.distributions, state_pairs(graph), statistics.flat_softmaxes
        self.specs = choose_specs(graph, observed, recipe.activations, states, recipe.clip_penalty, flat)
        self.int8_specs, self._plan = self.specs, None
        if recipe.activations == "int16":
            self.int8_specs = choose_specs(graph, observed, "int8", states, recipe.clip_penalty, flat)
            self._plan = plan_int16(graph, self.specs, self.int8_specs, observed)
        self.layers: list[WeightLayer] = []
        for tensor, ops in users.items():
            deferred = weights.deferred_rounder(ops[0])
            self.layers.append(WeightLayer(ops, self.specs, statistics.moments.pop(tensor, None), deferred))
            progress("Preparing weights", len(self.layers), len(users))
        if recipe.correction_samples and recipe.activations == "int8" and needs_samples(graph):
            correct_biases(graph, self.specs, self.layers, samples, recipe.correction_samples, progress)

    def quantize(
        self,
        steps: Mapping[str, ArrayLike] | None = None,
        one_scale: Collection[str] = (),
        in_int8: Collection[tuple[str, str]] = (),
        int16_tensors: Collection[str] | None = None,
    ) -> Graph:
        """`steps` makes layers' weights coarser: by layer name, a step for each output channel.

        `one_scale` names dense layers that must not be per-channel.

        `in_int8` has the type and label of further operators that an int16 model must compute in int8.

        `int16_tensors` makes an int16 model mixed: only these tensors, and the operators that use them, stay int16.
        """
        narrowed = {op for op in self.graph.ops if (op.type, op.label) in in_int8}
        plan = self._plan and replace(self._plan, in_int8=self._plan.in_int8 | narrowed)
        if plan and int16_tensors is not None:
            plan = with_int16_only(plan, self.graph, int16_tensors)
        weights = {
            layer.tensor: layer.quantize(
                (steps or {}).get(layer.name, 0.0), any(op.label in one_scale for op in layer.ops)
            )
            for layer in self.layers
        }
        return without_bias_clashes(apply(self.graph, self.specs, weights, self.recipe.activations, plan))

    def _moments_needed(self, ops: list[Op]) -> tuple[int, bool] | None:
        """For a weight tensor's operators: the rows that each should draw, and whether it needs covariance."""
        op, recipe = ops[0], self.recipe
        if op.type == "TRANSPOSE_CONV" or op.inputs[0].is_constant or only_moves(op) or not recipe.correct_bias:
            return None
        if not recipe.coarse and lies_on_grid(op):
            return None
        depth = as_matrix(op, op.inputs[1].value).shape[2]
        return -(-recipe.rows // len(ops)), depth <= recipe.compensated_depth


def quantize(graph: Graph, samples: Samples, recipe: Recipe | None = None) -> Graph:
    """A float graph as a full-integer one, calibrated on `samples`."""
    return Quantizer(graph, samples, recipe).quantize()
