"""TFLite's schema by name: operators, types, and operators' options as dictionaries."""

import re
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

MEMORY_PLAN = "OfflineMemoryAllocation"


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


def _inverse(names: dict[int, str]) -> dict[str, int]:
    return {name: number for number, name in names.items()}


OPERATOR_NAMES = _names(tflite.BuiltinOperator)
OPERATOR_CODES = _inverse(OPERATOR_NAMES)
DTYPE_NAMES = {number: name.lower() for number, name in _names(tflite.TensorType).items()}
DTYPE_CODES = _inverse(DTYPE_NAMES)
NUMPY_DTYPES = frozenset(DTYPE_CODES) & frozenset(
    np.dtype(code).name for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
)

_ENUM_NAMES = {"padding": _names(tflite.Padding), "fused_activation_function": _names(tflite.ActivationFunctionType)}
_ENUM_CODES = {field: _inverse(names) for field, names in _ENUM_NAMES.items()}
_TABLES = {name.lower(): name for name in _names(tflite.BuiltinOptions).values()}
_IRREGULAR_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"), "Pool2DOptions"),
    **dict.fromkeys(
        ("MEAN", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"), "ReducerOptions"
    ),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), "MaximumMinimumOptions"),
    "BATCH_TO_SPACE_ND": "BatchToSpaceNDOptions",
    "L2_NORMALIZATION": "L2NormOptions",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNNOptions",
}


def options_table(operator: str) -> str | None:
    """The name of the table that holds an operator's options, if it has one."""
    return _IRREGULAR_TABLES.get(operator) or _TABLES.get(operator.replace("_", "").lower() + "options")


def options_to_dict(table: object) -> dict[str, Any]:
    options = {}
    for attribute, value in vars(table).items():
        field = re.sub(r"(?=[A-Z])", "_", attribute).lower()
        if value is not None:
            plain = tuple(value.tolist()) if isinstance(value, np.ndarray) else value
            options[field] = _ENUM_NAMES[field].get(value, value) if field in _ENUM_NAMES else plain
    return options


def options_from_dict(table_name: str, options: dict[str, Any]) -> object:
    fields = {
        re.sub(r"_(.)", lambda match: match[1].upper(), field): (
            _ENUM_CODES[field][value] if field in _ENUM_CODES and isinstance(value, str) else value
        )
        for field, value in options.items()
    }
    table = getattr(tflite, table_name + "T")()
    if unknown := fields.keys() - vars(table).keys():
        raise ValueError(f"{table_name} has no field {sorted(unknown)}")
    vars(table).update(fields)
    return table
