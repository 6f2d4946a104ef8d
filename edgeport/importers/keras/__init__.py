"""The Keras and SavedModel front end: TensorFlow converts to float TFLite in a subprocess, and is the reference."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edgeport.errors import EdgeportError, ModelError, UnreadableModel, UnsupportedOperator, UsageError
from edgeport.graph import Array, Graph
from edgeport.graph.read import load_tflite
from edgeport.graph.states import record_variables
from edgeport.graph.variables import with_explicit_state
from edgeport.importers.extras import require_extra
from edgeport.importers.inputs import static_shapes, with_fixed_inputs
from edgeport.importers.keras import config
from edgeport.importers.keras.files import Staged, save_live, stage
from edgeport.importers.keras.session import Session, TensorFlowError
from edgeport.importers.source import QUANTIZED_TOLERANCE, Source
from edgeport.importers.tflite import import_graph
from edgeport.options import ImportOptions

_EXPORT = 'export a SavedModel with model.export("folder"), which needs no code'
_MARK = re.compile(r"layer\.(\d+)\.[_\d]*/")
"""The scope that worker.py puts around each layer."""
_CALL = re.compile(r"(Stateful)?PartitionedCall|Identity")


def import_keras(model: object, options: ImportOptions) -> Source:
    """`model` is the path of a .keras or .h5 file or of a SavedModel folder, or a live `keras.Model`."""
    require_extra("keras", "tensorflow", "h5py")
    session = Session()
    try:
        path = Path(model) if isinstance(model, str | os.PathLike) else save_live(model, session.folder)
        staged = stage(path, session.folder)
        if staged.loader != "saved_model":
            require_extra("keras", staged.loader)
            if not options.explicit_state:
                _refuse_state(staged)
            _check_custom_code(path, staged, session, options.allow_code)
        file = _convert(path, staged, session, options)
        explicit = with_explicit_state(file) if options.explicit_state else file
        if len(explicit.inputs) > len(file.inputs):
            # TensorFlow cannot be given the values of a SavedModel's variables, so LiteRT is the reference.
            session.close()
            return import_graph(explicit, replace(options, input_shape={}))
        source = import_graph(file, replace(options, input_shape={}), other_reference=True)
    except BaseException:
        session.close()
        raise
    outputs, inner = [tensor.name for tensor in file.outputs], source.reference

    def reference(inputs: Sequence[Array], names: Sequence[str]) -> list[Array]:
        """Keras gives the outputs. It has no names for TFLite's inner tensors, so LiteRT gives those."""
        others = [name for name in names if name not in outputs]
        values = dict(zip(others, inner(inputs, others), strict=True))
        if len(others) < len(names):
            with _failing_as(ModelError, f"TensorFlow cannot run {path.name}", "Check the samples against its inputs."):
                values |= zip(outputs, session.run(with_fixed_inputs(file.inputs, inputs, options)), strict=True)
        return [values[name] for name in names]

    source.reference, source.runtime = reference, "TensorFlow" if staged.loader == "saved_model" else "Keras"
    if any(op.type == "QUANTIZE" and not op.inputs[0].is_constant for op in file.ops):
        source.tolerance = QUANTIZED_TOLERANCE
    return source


def _refuse_state(staged: Staged) -> None:
    if layers := [
        config.label(item) for item in config.objects(staged.architecture) if config.settings(item).get("stateful")
    ]:
        raise UnsupportedOperator(
            f"{', '.join(layers)} keeps its state between calls (stateful=True), and an NPU model has no variables.",
            "Add --state explicit, which makes each state an input and an output of the model.",
            layers=layers,
        )


def _check_custom_code(path: Path, staged: Staged, session: Session, allow_code: bool) -> None:
    """Refuse, before anything is loaded, a model that needs code which may not run or is not there."""
    if not allow_code and (layers := [config.label(item) for item in config.stored_code(staged.architecture)]):
        raise UnsupportedOperator(
            f"Loading {path.name} would run code that is stored in it, for {', '.join(layers)}.",
            f"If you trust the file, add --allow-code. Otherwise {_EXPORT}.",
            layers=layers,
        )
    definitions = path.resolve().with_suffix(".py")
    code = str(definitions) if allow_code and definitions.is_file() else None
    needed = list(config.definitions(staged.architecture))
    with _failing_as(UsageError, f"{definitions.name} fails", "Correct it."):
        names = sorted({name for name, _ in needed})
        undefined = session.request("undefined", loader=staged.loader, names=names, code=code)
    missing = [item for name, item in needed if name in undefined or (config.is_foreign(item) and not allow_code)]
    if layers := list(dict.fromkeys(map(config.label, missing))):
        raise UnsupportedOperator(
            f"{path.name} needs custom code that it does not hold, for {', '.join(layers)}.",
            f"Define or import that in {definitions.name}, beside the model, and add --allow-code; or {_EXPORT}.",
            layers=layers,
        )


def _convert(path: Path, staged: Staged, session: Session, options: ImportOptions) -> Graph:
    fix = f"Save it again with a current Keras, or {_EXPORT}." if staged.architecture else "Export it again, whole."
    with _failing_as(UnreadableModel, f"TensorFlow cannot load {path.name}", fix):
        model = session.request("load", loader=staged.loader, path=str(staged.path), allow_code=options.allow_code)
    if text := [name for name, _, dtype in model["inputs"] if dtype == "string"]:
        raise ModelError(
            f"Input {text[0]} takes text or encoded bytes, and an NPU takes tensors of numbers.",
            "Export the model from after its decoding or tokenising.",
        )
    declared = {name: None if shape is None else tuple(shape) for name, shape, _ in model["inputs"]}
    converted = session.folder / "model.tflite"
    fix = "Check any size that you gave. Otherwise replace the layer that it names, or export the model to ONNX."
    with _failing_as(ModelError, f"TensorFlow cannot convert {path.name}", fix):
        session.request("convert", shapes=static_shapes(declared, options), path=str(converted))
    file = load_tflite(converted)
    outputs = [*model["outputs"], *(f"{name}_out" for name in model["states"])]
    _restore_keras_names(file, list(declared), outputs, model["layers"])
    for op in file.ops:
        if "cell_clip" in op.options:
            op.options["cell_clip"] = 0.0  # The converter's own addition: Keras does not clip an LSTM's memory.
    file.metadata.clear()
    ports = {tensor.name: tensor for tensor in (*file.inputs, *file.outputs)}
    states = [(ports[f"{name}_in"], ports[f"{name}_out"], None) for name in model["states"]]
    return record_variables(file, states) if states else file


@contextmanager
def _failing_as(kind: type[EdgeportError], what: str, fix: str) -> Iterator[None]:
    try:
        yield
    except TensorFlowError as error:
        lines = [line.strip() for line in re.sub(r"\x1b\[\d+m", "", str(error)).splitlines() if line.strip()]
        # Keras reports the innermost cause last, after the whole configuration.
        cause = next(
            (line for line in reversed(lines) if re.match(r"Exception encountered: |\w+Error: ", line)), lines[0]
        )
        cause = lines[-1] if cause.endswith(":") else cause
        raise kind(f"{what}: {cause[:300].rstrip('.')}.", fix, details=lines) from error


def _restore_keras_names(file: Graph, inputs: Sequence[str], outputs: Sequence[str], layers: Sequence[str]) -> None:
    """Name the ports, and attribute each operator to its layers."""
    for signature in file.signatures:  # Only the route that keeps variables writes one, and it shuffles the ports.
        file.inputs, file.outputs = (
            [ports[key] for key in sorted(ports)] for ports in (signature.inputs, signature.outputs)
        )
    readers = file.consumers()
    for op in file.ops:
        weights = [tensor for tensor in op.inputs[1:2] if tensor.is_constant and len(readers[tensor]) == 1]
        names = [tensor.name for tensor in op.outputs[:1]]
        # An output has lost its node's name, but its weights have not.
        op.sources = _layers(names, layers) or _layers([tensor.name for tensor in weights], layers)
    for tensor in file.tensors():
        tensor.name = _MARK.sub("", tensor.name.partition(";")[0])
    repeats: Counter[str] = Counter()
    for tensor, name in zip((*file.inputs, *file.outputs), (*inputs, *outputs), strict=True):
        tensor.name = f"{name}_{repeats[name]}" if repeats[name] else name
        repeats[name] += 1
    for op in file.ops:
        op.sources = op.sources or tuple(tensor.name for tensor in op.outputs[:1])


def _layers(names: Sequence[str], layers: Sequence[str]) -> tuple[str, ...]:
    """The Keras layers behind tensors. A fused tensor's name lists its nodes, last first, and shared constants."""
    sources = []
    for node in (node for name in names for node in name.split(";")):
        if marks := _MARK.findall(node):
            sources.append(layers[int(marks[-1])])
        elif scopes := [scope for scope in node.split("/")[:-1] if not _CALL.match(scope)]:
            sources.append(scopes[min(1, len(scopes) - 1)])  # In a SavedModel: the model's scope, then the layer's.
    return tuple(dict.fromkeys(reversed(sources)))
