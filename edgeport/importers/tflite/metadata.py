"""What exporters record beside the graph: Ultralytics' settings, and TFLite metadata's labels and normalisation."""

import ast
import json
import struct
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from flatbuffers import encode, number_types, packer, table

from edgeport.graph import Graph
from edgeport.graph.layout import image_shape

_SETTINGS = ("author", "end2end", "imgsz", "kpt_shape", "names", "stride", "task")
_LARGEST_FILE = 4 << 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, IndexError, RuntimeError, TypeError, ValueError)

# Field numbers in TFLite's metadata schema.
_MODEL_SUBGRAPHS, _MODEL_AUTHOR = 3, 4
_SUBGRAPH_INPUTS = 2
_TENSOR_PROCESS_UNITS = 4
_UNIT_TYPE, _UNIT_OPTIONS, _NORMALISATION = 0, 1, 1


def read_metadata(path: Path, graph: Graph) -> dict[str, str]:
    """Values are text: lists and dictionaries are JSON or Python literals. A damaged record is ignored."""
    metadata: dict[str, Any] = {}
    with suppress(*_DAMAGE):
        metadata |= _from_flatbuffer(graph.metadata.get("TFLITE_METADATA", b""))
    with suppress(*_DAMAGE):
        metadata |= _from_archive(path)
    for port in graph.inputs[:1]:
        if port.dtype in ("uint8", "int32") and image_shape(port.shape):
            # Such a model is fed raw pixels, whatever its float ancestor took.
            metadata["mean"], metadata["std"] = (
                ([port.quant.zero_point], [1 / port.quant.scale]) if port.quant else ([0], [1])
            )
    return {key: str(value) for key, value in metadata.items()}


def _from_archive(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        texts = {
            entry.filename.lower(): archive.read(entry).decode("utf-8-sig", errors="replace")
            for entry in archive.infolist()
            if entry.file_size <= _LARGEST_FILE
        }
    for name, text in texts.items():
        if text.startswith("{"):
            with suppress(SyntaxError, ValueError):
                settings = dict(json.loads(text) if name.endswith(".json") else ast.literal_eval(text))
                if isinstance(names := settings.get("names"), dict):
                    settings["names"] = {int(index): label for index, label in names.items()}
                return {key: settings[key] for key in _SETTINGS if key in settings}
    # Further label files are translations of the first.
    labels = [text for name, text in texts.items() if "label" in name]
    return {"names": dict(enumerate(line.strip() for line in labels[0].strip().splitlines()))} if labels else {}


def _from_flatbuffer(content: bytes) -> dict[str, Any]:
    model = table.Table(content, encode.Get(packer.uoffset, content, 0))
    metadata: dict[str, Any] = {}
    if author := _field(model, _MODEL_AUTHOR):
        metadata["author"] = model.String(model.Pos + author).decode()
    for subgraph in _tables(model, _MODEL_SUBGRAPHS)[:1]:
        for port in _tables(subgraph, _SUBGRAPH_INPUTS)[:1]:
            for unit in _tables(port, _TENSOR_PROCESS_UNITS):
                if (kind := _field(unit, _UNIT_TYPE)) and content[unit.Pos + kind] == _NORMALISATION:
                    options = table.Table(content, unit.Indirect(unit.Pos + _field(unit, _UNIT_OPTIONS)))
                    for number, key in enumerate(("mean", "std")):
                        if offset := _field(options, number):
                            metadata[key] = options.GetVectorAsNumpy(number_types.Float32Flags, offset).tolist()
    return metadata


def _field(owner: Any, number: int) -> int:
    """A field's offset in its table; 0 if it is absent."""
    return int(owner.Offset(4 + 2 * number))


def _tables(owner: Any, number: int) -> list[Any]:
    offset = _field(owner, number)
    places = (owner.Vector(offset) + 4 * index for index in range(owner.VectorLen(offset) if offset else 0))
    return [table.Table(owner.Bytes, owner.Indirect(place)) for place in places]
