"""What `run` feeds a model: pictures, or the samples in array files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeport.evaluate.predictor import Predictor
from edgeport.findings import Finding
from edgeport.graph import Array
from edgeport.samples import (
    Lazy,
    Placement,
    Sample,
    arrays,
    checks,
    fit,
    from_arrays,
    from_pictures,
    picture_shape,
    read_picture,
)
from edgeport.samples.files import readable_pictures


class Input(NamedTuple):
    name: str
    stored: Sample
    """As the model's inputs store it."""
    placement: Placement | None = None
    picture: Array | None = None


def read_inputs(files: Sequence[Path], model: Predictor) -> tuple[Sequence[Input], list[Finding]]:
    return (_arrays if files[0].suffix.lower() in arrays.SUFFIXES else _pictures)(files, model)


def _pictures(files: Sequence[Path], model: Predictor) -> tuple[Sequence[Input], list[Finding]]:
    shape, feeding = picture_shape(model.input_spec), from_pictures([], model.input_spec)
    preprocessing = model.input_spec.preprocessing()
    readable, skipped = readable_pictures(files)
    root = Path(os.path.commonpath([file.absolute().parent for file in files]))

    def read(file: Path) -> Input:
        picture = read_picture(file)
        pixels, placement = fit(picture, shape, preprocessing)
        name = file.absolute().relative_to(root).as_posix()
        return Input(name, model.store([pixels], preprocessing), placement, picture)

    return Lazy(list(readable), read), [*checks.about_pictures(readable, skipped), *feeding.findings]


def _arrays(files: Sequence[Path], model: Predictor) -> tuple[Sequence[Input], list[Finding]]:
    """Arrays of the model's own type are fed unchanged. Others are pixels or real values, as in calibration."""
    samples, tensors = arrays.read_samples(files, model.graph.inputs), model.graph.inputs
    own = (a.dtype.kind == "f" if t.is_float else a.dtype == t.dtype for t, a in zip(tensors, samples[0], strict=True))
    converted = None if all(own) else from_arrays(samples, model.input_spec)

    def read(index: int) -> Input:
        if converted:
            return Input(f"sample {index}", model.store(converted.samples[index], converted.preprocessing))
        return Input(f"sample {index}", [np.array(a, t.dtype) for t, a in zip(tensors, samples[index], strict=True)])

    return Lazy(range(len(samples)), read), converted.findings if converted else []
