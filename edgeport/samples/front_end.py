"""Calibration samples for a network whose signal front end has been cut off."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.graph import Graph
from edgeport.options import PreprocessingOptions
from edgeport.runtime import Runner
from edgeport.samples.calibration import Calibration, calibration
from edgeport.samples.lazy import Lazy, Sample


def calibration_through(
    front_end: Graph, path: Path | str | None, name: str, network: Graph, options: PreprocessingOptions
) -> Calibration:
    """The features of samples that are given as the source model takes them."""
    signals = calibration(path, name, front_end, {}, replace(options, input_kind="data"))
    run = Runner(front_end)

    def features(sample: Sample) -> Sample:
        [values] = run.real(*sample)
        if not np.isfinite(values).all():
            raise BadSamples(
                "The model's front end gives NaN or infinity for a sample, as the logarithm of silence does.",
                "Remove recordings that hold stretches of exact zeros, or are shorter than the model's input.",
            )
        return [values.reshape(network.inputs[0].shape)]

    return Calibration(Lazy(signals.samples, features), None, signals.findings, signals.origin)
