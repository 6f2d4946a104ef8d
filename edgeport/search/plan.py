"""The decisions that make one build of a model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from edgeport.graph import Array
from edgeport.options import Optimise, Options
from edgeport.quantize import Recipe


@dataclass(frozen=True)
class Plan:
    """Hashable data, with layers given by name. The fields are in the order of the stages that read them."""

    # resize
    input_size: tuple[int, int] | None = None
    """(height, width); None keeps the source's."""

    # calibrate
    recipe: Recipe = Recipe()
    """The type of the activations, and the techniques of post-training quantization to use."""
    sample_limit: int | None = None
    """Calibrate on only so many samples, for a quick look at memory."""

    # quantize
    weight_steps: tuple[tuple[str, tuple[float, ...]], ...] = ()
    """For the layers whose weights are coarsened: the weight tensor's name, and a step for each output channel."""
    per_tensor_layers: frozenset[str] = frozenset()
    """Dense layers whose weights get one scale, not one for each channel."""
    int16_tensors: frozenset[str] | None = None
    """For a mixed model, the tensors that keep an int16 recipe's type. None is all of them."""
    int8_operators: frozenset[tuple[str, str]] = frozenset()
    """By type and label, the operators that an int16 model computes in int8."""

    # rewrite
    variant: tuple[str, ...] = ()
    """Bit-exact rewrites of the integer graph, in order, by their names in `rewrites.VARIANTS`."""

    # compile
    fuse: bool = True
    optimise: Optimise = "speed"
    arena_cache_size: int | None = None
    """Bytes of SRAM within which Vela is asked for its fastest schedule."""

    @classmethod
    def of(cls, options: Options) -> "Plan":
        """The plan that the options ask for, before any strategy has changed it."""
        recipe = Recipe.of(options.effort, options.activations, coarse=options.flash_budget is not None)
        recipe = replace(recipe, keep_inputs=options.compress == "auto")
        return cls(options.input_size, recipe, fuse=options.fuse, optimise=options.optimise)

    def with_weight_steps(self, steps: Mapping[str, Array]) -> "Plan":
        return replace(self, weight_steps=tuple((name, tuple(step.ravel().tolist())) for name, step in steps.items()))

    def with_rewrite(self, name: str) -> "Plan":
        return replace(self, variant=(*self.variant, name))
