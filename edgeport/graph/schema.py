"""TFLite's schema by name: operators, types, and operators' options as dictionaries."""

import re
from typing import Any, Literal

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

MEMORY_PLAN = "OfflineMemoryAllocation"

OpType = Literal[
    "ABS", "ADD", "ADD_N", "ARG_MAX", "ARG_MIN", "ASSIGN_VARIABLE", "ATAN2", "AVERAGE_POOL_2D", "BATCH_MATMUL",
    "BATCH_TO_SPACE_ND", "BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", "BITCAST", "BITWISE_XOR",
    "BROADCAST_ARGS", "BROADCAST_TO", "BUCKETIZE", "CALL", "CALL_ONCE", "CAST", "CEIL", "COMPLEX_ABS", "CONCATENATION",
    "CONCAT_EMBEDDINGS", "CONV_2D", "CONV_3D", "CONV_3D_TRANSPOSE", "COS", "CUMSUM", "CUSTOM", "DELEGATE", "DENSIFY",
    "DEPTHWISE_CONV_2D", "DEPTH_TO_SPACE", "DEQUANTIZE", "DILATE", "DIV", "DYNAMIC_UPDATE_SLICE", "ELU",
    "EMBEDDING_LOOKUP", "EMBEDDING_LOOKUP_SPARSE", "EQUAL", "EXP", "EXPAND_DIMS", "FAKE_QUANT", "FILL", "FLOOR",
    "FLOOR_DIV", "FLOOR_MOD", "FULLY_CONNECTED", "GATHER", "GATHER_ND", "GELU", "GREATER", "GREATER_EQUAL",
    "HARD_SWISH", "HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_LOOKUP", "HASHTABLE_SIZE", "IF", "IMAG",
    "L2_NORMALIZATION", "L2_POOL_2D", "LEAKY_RELU", "LESS", "LESS_EQUAL", "LOCAL_RESPONSE_NORMALIZATION", "LOG",
    "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "LOGISTIC", "LOG_SOFTMAX", "LSH_PROJECTION", "LSTM", "MATRIX_DIAG",
    "MATRIX_SET_DIAG", "MAXIMUM", "MAX_POOL_2D", "MEAN", "MINIMUM", "MIRROR_PAD", "MUL", "MULTINOMIAL", "NEG",
    "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "NOT_EQUAL", "ONE_HOT", "PACK", "PAD", "PADV2",
    "PLACEHOLDER_FOR_GREATER_OP_CODES", "POW", "PRELU", "QUANTIZE", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "RANGE",
    "RANK", "READ_VARIABLE", "REAL", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD",
    "REDUCE_WINDOW", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "RESHAPE", "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR", "REVERSE_SEQUENCE", "REVERSE_V2", "RFFT2D", "RIGHT_SHIFT", "RNN", "ROUND", "RSQRT",
    "SCATTER_ND", "SEGMENT_SUM", "SELECT", "SELECT_V2", "SHAPE", "SIGN", "SIN", "SKIP_GRAM", "SLICE", "SOFTMAX",
    "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH", "SPARSE_TO_DENSE", "SPLIT", "SPLIT_V", "SQRT", "SQUARE",
    "SQUARED_DIFFERENCE", "SQUEEZE", "STABLEHLO_ABS", "STABLEHLO_ADD", "STABLEHLO_AND", "STABLEHLO_BROADCAST_IN_DIM",
    "STABLEHLO_CASE", "STABLEHLO_CBRT", "STABLEHLO_CLAMP", "STABLEHLO_COMPARE", "STABLEHLO_COMPOSITE",
    "STABLEHLO_CONCATENATE", "STABLEHLO_CONVERT", "STABLEHLO_CONVOLUTION", "STABLEHLO_COSINE", "STABLEHLO_CUSTOM_CALL",
    "STABLEHLO_DIVIDE", "STABLEHLO_DOT_GENERAL", "STABLEHLO_DYNAMIC_SLICE", "STABLEHLO_DYNAMIC_UPDATE_SLICE",
    "STABLEHLO_EXPONENTIAL", "STABLEHLO_FLOOR", "STABLEHLO_GATHER", "STABLEHLO_IOTA", "STABLEHLO_LOG",
    "STABLEHLO_LOGISTIC", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", "STABLEHLO_MULTIPLY", "STABLEHLO_NEGATE",
    "STABLEHLO_OR", "STABLEHLO_PAD", "STABLEHLO_POWER", "STABLEHLO_REDUCE", "STABLEHLO_REDUCE_WINDOW",
    "STABLEHLO_REMAINDER", "STABLEHLO_RESHAPE", "STABLEHLO_RNG_BIT_GENERATOR", "STABLEHLO_RSQRT", "STABLEHLO_SCATTER",
    "STABLEHLO_SELECT", "STABLEHLO_SHIFT_LEFT", "STABLEHLO_SLICE", "STABLEHLO_SORT", "STABLEHLO_SUBTRACT",
    "STABLEHLO_TANH", "STABLEHLO_TRANSPOSE", "STABLEHLO_WHILE", "STRIDED_SLICE", "SUB", "SUM", "SVDF", "TANH", "TILE",
    "TOPK_V2", "TRANSPOSE", "TRANSPOSE_CONV", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN", "UNIQUE",
    "UNPACK", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_SUM",
    "VAR_HANDLE", "WHERE", "WHILE", "ZEROS_LIKE", "OPAQUE",
]  # fmt: skip
"""The schema's operators, and `OPAQUE`. With this type, mypy refuses a mistyped name."""


def _names(enumeration: type) -> dict[int, Any]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


def _inverse(names: dict[int, Any]) -> dict[str, int]:
    return {name: number for number, name in names.items()}


OPERATOR_NAMES: dict[int, OpType] = _names(tflite.BuiltinOperator)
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


def options_table(operator: OpType) -> str | None:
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
