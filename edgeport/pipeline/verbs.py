"""The path of a model, from end to end."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack, cast, get_args

from edgeport import checks, heads, importers, search
from edgeport.build import Build
from edgeport.errors import EdgeportError, ModelError
from edgeport.evaluate import ModelArguments, ModelOptions
from edgeport.evaluate.loading import with_names
from edgeport.evaluate.model import is_quantized
from edgeport.graph import Graph
from edgeport.graph.read import load_tflite
from edgeport.graph.states import with_states
from edgeport.heads.classifier import with_classifier
from edgeport.importers import ImportOptions
from edgeport.importers.network import Network, load_network
from edgeport.importers.tflite import import_tflite
from edgeport.importers.tflite.metadata import read_metadata
from edgeport.manifest import ModelMetadata
from edgeport.pipeline.draft import fitted, require_no_errors
from edgeport.pipeline.finishing import check_folder, finish, judge
from edgeport.pipeline.integer import compile_integer, keep_quantization
from edgeport.pipeline.options import BuildArguments, BuildOptions, require_one_of
from edgeport.pipeline.quantizing import QuantizeOptions, quantize_and_compile
from edgeport.pipeline.shaping import Shaped, shape
from edgeport.pipeline.sizing import with_size_advice
from edgeport.pipeline.target_options import parse_bytes
from edgeport.quantize import Effort
from edgeport.samples import InputSpec, PreprocessingOptions, kind_doubts


class ConvertArguments(BuildArguments, ModelArguments, total=False):
    pass


def convert(
    model: object,
    *,
    calib: Path | str | None = None,
    keep_samples: bool = False,
    effort: Effort = "default",
    activations: str = "int8",
    flash_budget: int | str | None = None,
    **arguments: Unpack[ConvertArguments],
) -> Build:
    """Take a trained model, by its path or as a live `keras.Model`, to the NPU, and write its files."""
    given = cast(dict[str, Any], arguments)
    reading = ModelOptions.parse(**{key: given.pop(key) for key in given.keys() & ModelArguments.__annotations__})
    options = BuildOptions.parse(model, **given)
    require_one_of("--effort", effort, get_args(Effort))
    require_one_of("--activations", activations, ("int8", "int16"))
    budget = parse_bytes(flash_budget)
    wanted = QuantizeOptions(
        calib, replace(reading.preprocessing, keep_samples=keep_samples), effort, activations, budget
    )
    check_folder(options)

    options.progress("Reading the model", 0, 1)
    source = importers.load(model, reading.importing)
    network = load_network(source, reading.cut_at, keep_outputs=options.layout == "original")
    named = bool(reading.names or options.classes)
    head = with_classifier(network.graph, network.head, source.metadata, reading.classifier, named)
    network = replace(network, head=head)
    if reading.names:
        network = replace(network, head=with_names(network.head, reading.names))
    shaped = shape(network, reading.importing.input_size, options)
    shaped = replace(shaped, graph=with_states(shaped.graph, options.state))
    metadata, constants = source.metadata, source.constants
    del source  # Its runtime holds another copy of the weights.
    if is_quantized(shaped.graph):
        shaped = _with_kind_doubts(shaped, metadata, wanted.overrides) if calib is None else shaped
        draft = keep_quantization(shaped, metadata, wanted, options)
    else:
        draft = quantize_and_compile(shaped, metadata, wanted, options)
    draft = fitted(draft, options)
    findings = with_size_advice(judge(draft, options), draft, network, options)
    settings = options.settings() | {"effort": effort, "activations": activations, "flash_budget": budget}
    return finish(draft, findings, settings, options, constants, network.remainder)


def compile(
    model: Path | str, *, input_kind: Literal["picture", "data"] | None = None, **arguments: Unpack[BuildArguments]
) -> Build:
    """Take anyone's int8 `.tflite` through exact rewrites, table fusion and Vela, and write its files."""
    options, overrides = BuildOptions.parse(model, **arguments), PreprocessingOptions(input_kind=input_kind)
    check_folder(options)
    graph = load_tflite(Path(model), options.target.options)
    require_no_errors(checks.check_graph(graph, options.target, str(model)))
    metadata = read_metadata(Path(model), graph)
    network = None
    if options.layout in (None, "original") and not options.classes:
        shaped = Shaped(graph, _own_head(graph, metadata), [])
    else:
        options = replace(options, layout=options.layout or "original")
        network = _integer_network(Path(model))
        shaped = shape(network, None, options)
    shaped = replace(shaped, graph=with_states(shaped.graph, options.state))
    shaped = _with_kind_doubts(shaped, metadata, overrides)
    draft = fitted(compile_integer(shaped, metadata, overrides, None, options), options)
    findings = judge(draft, options)
    if search.overflows(draft.choice.compiled, options.target):
        with suppress(EdgeportError):
            findings = with_size_advice(findings, draft, network or _integer_network(Path(model)), options)
    return finish(draft, findings, options.settings(), options, remainder=network.remainder if network else None)


def _with_kind_doubts(shaped: Shaped, metadata: dict[str, str], overrides: PreprocessingOptions) -> Shaped:
    """A quantized model needs no samples, yet its record and its firmware say whether it takes a picture."""
    input_spec = InputSpec(shaped.graph, metadata, overrides, shaped.head.family if shaped.head else "")
    return replace(shaped, findings=[*shaped.findings, *kind_doubts(input_spec)])


def _own_head(graph: Graph, metadata: dict[str, str]) -> heads.Head | None:
    usage = ModelMetadata.from_metadata(graph.metadata)
    if usage:
        return heads.head_from_json(usage.head) if usage.head else None
    try:
        return heads.recognise_outputs(graph, metadata)
    except ModelError:
        return None  # Recognition runs the model's end in LiteRT, which refuses some files that Vela takes.


def _integer_network(model: Path) -> Network:
    network = load_network(import_tflite(model, ImportOptions()))
    if not is_quantized(network.graph):
        raise ModelError(
            f"{model.name} is not int8 throughout, so its outputs cannot be changed without quantizing it again.",
            "Use `edgeport convert` with the same options, or leave out --outputs and --classes.",
        )
    return network
