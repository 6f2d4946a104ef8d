"""Copy a `.pt2` archive without anything that would run as code. This module needs no PyTorch.

`torch.export.load` trusts its file. It unpickles the sample inputs and some weights, loads AOTInductor's shared
libraries, evaluates size expressions with `sympy.sympify`, imports the modules that input and output structures name,
and calls whatever function a node names. Guards and names are pasted into Python source, which is then executed.
So the copy holds only the graph and the raw tensors, and every string in them has been checked.
"""

import ast
import io
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

from edgeport.errors import UnreadableModel
from edgeport.graph.sniff import not_a_model
from edgeport.importers.inputs import require_file_size, require_unpacked_size

SAVE_AGAIN = 'Save it with torch.export.save(torch.export.export(module.eval(), example_inputs), "model.pt2").'

_GRAPH = "models/model.json"
_TENSOR_TABLES = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_HEADERS = ("archive_format", "archive_version", "byteorder", ".data/version")
_DAMAGE = (zipfile.BadZipFile, zlib.error, AttributeError, EOFError, LookupError, OSError, RuntimeError, TypeError)

_PLAIN = re.compile(r"[\w .,>+/-]*")
"""Text that cannot call, assign or end a string or a line, wherever it is pasted. An einsum equation is plain."""
_OPERATOR = re.compile(
    r"torch\.ops\.(aten|prims|quantized_decomposed|torchvision)\.(?!(from_file|save|_?print|warn)\.)\w+\.(?!__)\w+"
    r"|torch\.ops\.higher_order\.(cond|while_loop|scan|map_impl|wrap_with_autocast|wrap_with_set_grad_enabled)"
    r"|_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|eq|ne|lt|le|gt|ge|and_|or_|lshift|rshift)"
    r"|torch\.(sym_(not|int|float|ite|max|min)|_?sym_sqrt)|math\.trunc"
)
_SIZE_FUNCTIONS = re.compile(
    r"Integer|Rational|Add|Mul|Pow|Max|Min|Abs|(Python)?Mod|(Floor|Ceil|Clean|IntTrue|FloatTrue)Div|ToFloat|FloatPow"
    r"|PowByNatural|(Ceil|Floor|Trunc|Round)ToInt|And|Or|Not|Equality|Unequality|(Strict)?(Less|Greater)Than"
)


class StoredCode(Exception):
    """The archive cannot be loaded without running code from it. The message says which part needs that."""


def without_code(path: Path) -> io.BytesIO:
    """An archive of the same program, on the CPU, that is safe to give to `torch.export.load`."""
    try:
        require_file_size(path)
        with path.open("rb") as file:
            start = file.read(256)
        if not start.startswith(b"PK"):
            raise UnreadableModel(*not_a_model(path.name, start, "a PyTorch exported program"))
        with zipfile.ZipFile(path) as archive:
            members = _checked_members(archive, path)
    except (*_DAMAGE, ValueError) as error:
        raise UnreadableModel(
            f"{path.name} cannot be read as a PyTorch exported program: it is truncated or corrupted.",
            "Save or download the model again.",
            details=[str(error)],
        ) from error
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(f"model/{name}", content)
    copy.seek(0)
    return copy


def _checked_members(archive: zipfile.ZipFile, path: Path) -> dict[str, bytes | str]:
    require_unpacked_size(archive, path)
    entries = {name.partition("/")[2]: name for name in archive.namelist()}  # All are in one folder.
    if "serialized_exported_program.json" in archive.namelist() or "data/weights/model.pt" in entries:
        raise StoredCode("its weights, which PyTorch pickled before version 2.9")
    if _GRAPH not in entries:
        kind = "a zip archive"
        if "data.pkl" in entries:
            kind = "a checkpoint or a TorchScript module"
        elif any(name.startswith("data/aotinductor/") for name in entries):
            kind = "a package of code compiled by AOTInductor"
        raise UnreadableModel(f"{path.name} is {kind}, not a PyTorch exported program.", SAVE_AGAIN)

    members: dict[str, bytes | str] = {name: archive.read(entries[name]) for name in _HEADERS if name in entries}
    members[_GRAPH] = json.dumps(_checked(json.loads(archive.read(entries[_GRAPH]))))
    members["data/sample_inputs/model.pt"] = b""
    for table in _TENSOR_TABLES:
        tensors = _checked(json.loads(archive.read(entries[table])))
        members[table] = json.dumps(tensors)
        for name, tensor in tensors["config"].items():
            if tensor["use_pickle"] or not re.fullmatch(r"(weight|tensor)_\d+", tensor["path_name"]):
                raise StoredCode(f"the pickled object {name}")
            member = f"{table.rpartition('/')[0]}/{tensor['path_name']}"
            members[member] = members.get(member) or archive.read(entries[member])
    return members


def _checked(value: Any, key: str = "") -> Any:
    """A copy of the JSON `value` of the field `key`, less what only debugging and guards need."""
    if key == "metadata" and isinstance(value, dict):
        return {}
    if key == "guards_code":
        return []
    if key in ("device", "as_device") and isinstance(value, dict) and "index" in value:
        return {"type": "cpu", "index": None}
    if isinstance(value, dict):
        return {_checked(name): _checked(child, name) for name, child in value.items()}
    if isinstance(value, list):
        return [_checked(child, key) for child in value]
    if not isinstance(value, str):
        return value
    if key in ("in_spec", "out_spec"):
        protocol, structure = json.loads(value)
        return json.dumps([protocol, _builtin_structure(structure)])
    if key in ("target", "as_operator"):
        if not _OPERATOR.fullmatch(value):
            raise StoredCode(f"the function {value[:80]!r}")
    elif not (_is_size_expression(value) if key == "expr_str" else _PLAIN.fullmatch(value)):
        raise StoredCode(f"the text {value[:80]!r}")
    return value


def _builtin_structure(node: dict[str, Any]) -> dict[str, Any]:
    """The nesting of inputs or outputs, with a tuple for each container but a dictionary with plain keys."""
    if node["type"] is None:
        return {"type": None, "context": None, "children_spec": []}
    children = [_builtin_structure(child) for child in node["children_spec"]]
    if node["type"] in ("builtins.dict", "collections.OrderedDict"):
        keys = list(json.loads(node["context"]))
        if all(isinstance(key, str) and _PLAIN.fullmatch(key) for key in keys):
            return {"type": "builtins.dict", "context": json.dumps(keys), "children_spec": children}
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}


def _is_size_expression(text: str) -> bool:
    """Whether this is arithmetic as `sympy.srepr` writes it, such as `Mul(Integer(2), Symbol('s0', integer=True))`."""

    def is_arithmetic(node: ast.expr) -> bool:
        match node:
            case ast.Constant(value=int() | float()) | ast.Name(id="true" | "false" | "oo"):
                return True
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return is_arithmetic(operand)
            case ast.Call(func=ast.Name(id="Symbol" | "Float"), args=[ast.Constant(value=str(name))], keywords=flags):
                is_atom = re.fullmatch(r"[a-z]{1,3}\d+|-?\d+\.\d*(e[+-]?\d+)?", name)
                return bool(is_atom) and all(is_arithmetic(flag.value) for flag in flags)
            case ast.Call(func=ast.Name(id=function), args=operands, keywords=[]):
                return bool(_SIZE_FUNCTIONS.fullmatch(function)) and all(map(is_arithmetic, operands))
        return False

    try:
        return is_arithmetic(ast.parse(text, mode="eval").body)
    except SyntaxError:
        return False
