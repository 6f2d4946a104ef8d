"""Give each model input one static shape, from its declaration and the user's options, and enforce size limits."""

from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from edgeport import limits
from edgeport.errors import UsageError
from edgeport.graph import Array, Shape, Tensor
from edgeport.options import ImportOptions


def static_shapes(declared: Mapping[str, Shape | None], options: ImportOptions) -> list[Shape]:
    """`declared` has -1 for an open dimension, and None for an open rank. An open batch becomes 1."""
    for option, names in (("--input-shape", options.input_shape), ("--fix-input", options.fix_input)):
        if unknown := [name for name in names if name not in declared]:
            known = ", ".join(declared)
            raise UsageError(f"{option} names {unknown[0]}, which is not an input of the model.", f"It has: {known}.")
    if declared.keys() <= options.fix_input.keys():
        raise UsageError("The model has no input left to feed.", "Leave at least one input out of --fix-input.")
    shapes = [_static_shape(name, shape, options) for name, shape in declared.items()]
    for name, shape in zip(declared, shapes, strict=True):
        require_tensor_size(f"input {name}", shape)
    return shapes


def require_file_size(path: Path, fix: str = "Check that it is the model.") -> None:
    limits.require_within(f"The size of {path.name} in bytes", path.stat().st_size, limits.MODEL_BYTES, fix)


def require_unpacked_size(archive: ZipFile, path: Path) -> None:
    size = sum(entry.file_size for entry in archive.infolist())
    limits.require_within(f"The unpacked size of {path.name}", size, limits.MODEL_BYTES, "Check that it is the model.")


def require_tensor_size(name: str, shape: Sequence[int], fix: str = "Use a smaller input.") -> None:
    limits.require_within(f"The number of values in {name}", prod(shape), limits.TENSOR_ELEMENTS, fix)


def with_fixed_inputs(ports: Sequence[Tensor], values: Sequence[Array], options: ImportOptions) -> list[Array]:
    """Values for all of a source's inputs, from those for the inputs that did not become constants."""
    free, fixed = iter(values), options.fix_input
    return [np.full(port.shape, fixed[port.name]) if port.name in fixed else next(free) for port in ports]


def _static_shape(name: str, declared: Shape | None, options: ImportOptions) -> Shape:
    requested = options.input_shape.get(name)
    if declared is None:
        if requested is None:
            raise UsageError(f"Input {name} has no shape.", f"Give it with --input-shape {name}=1x2x3.")
        return requested
    if requested is not None:
        if len(requested) != len(declared) or any(
            old not in (-1, new) for old, new in zip(declared, requested, strict=True)
        ):
            raise UsageError(
                f"Input {name} is {_text(declared, '?')}, and cannot take the shape {_text(requested, '?')}.",
                "--input-shape sets only the dimensions that the model leaves open; --input-size resizes an image.",
            )
        return requested

    spatial = _spatial_axes(declared)
    chosen = {0: 1} | dict(zip(spatial, options.input_size or (), strict=False))
    shape = tuple(chosen.get(axis, -1) if size < 0 else size for axis, size in enumerate(declared))
    if -1 not in shape:
        return shape
    if all(size >= 0 or axis in spatial for axis, size in enumerate(shape)):
        raise UsageError(
            f"Input {name} is {_text(declared, '?')}: its height and width are open, and the NPU needs them fixed.",
            "Choose them with --input-size, such as --input-size 192 or --input-size 192x256.",
        )
    raise UsageError(
        f"Input {name} is {_text(declared, '?')}, and the NPU needs every dimension fixed.",
        f"Choose them with --input-shape {name}={_text(shape, 'N')}, with a number for each N.",
    )


def _spatial_axes(shape: Shape) -> Shape:
    """Where height and width lie, if the shape can be a picture's."""
    if len(shape) == 4 and 0 < shape[3] <= 4:
        return (1, 2)
    return (2, 3) if len(shape) == 4 and shape[1] > 0 else ()


def _text(shape: Shape, open_size: str) -> str:
    return "x".join(open_size if size < 0 else str(size) for size in shape) or "a scalar"
