"""Stages: calibrate the float graph once, and quantize it as often as the search needs.

A source that is quantized already passes through both unchanged.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from edgeport.job import Job
from edgeport.model import Model
from edgeport.quantize import Quantizer, Recipe


def calibrate(model: Model, recipe: Recipe, sample_limit: int | None, job: Job) -> Model:
    """Observe the samples, choose every activation's range, and prepare the weights for rounding."""
    if model.float_graph is None:
        return model
    samples = model.calibration_samples[:sample_limit] if sample_limit else model.calibration_samples
    recipe = recipe.for_generated_samples() if model.generated else recipe
    return replace(model, quantizer=Quantizer(model.graph, samples, recipe, job.progress))


def quantize(
    model: Model,
    weight_steps: Mapping[str, Sequence[float]],
    per_tensor_layers: Collection[str],
    int8_operators: Collection[tuple[str, str]],
    int16_tensors: Collection[str] | None = None,
) -> Model:
    """The arguments are the fields of a `Plan` with the same names."""
    if model.quantizer is None:
        return model
    graph = model.quantizer.quantize(weight_steps, per_tensor_layers, int8_operators, int16_tensors)
    return replace(model, graph=graph)
