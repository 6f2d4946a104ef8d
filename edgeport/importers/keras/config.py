"""Inspect a Keras architecture as JSON: find what would run code, and remove what only training needs."""

import re
from collections.abc import Iterator
from typing import Any

Config = dict[str, Any]

_TRUSTED_MODULES = ("builtins", "keras", "tf_keras")
_SIDE_EFFECTS = re.compile(r"\b(io|raw_ops|summary|debugging|data|saved_model|train)\.|func|print|load_|_file")
_TF_ACTIVATIONS = ("elu", "gelu", "leaky_relu", "relu", "relu6", "selu", "sigmoid", "softmax_v2", "swish", "tanh")
_NOT_FLOAT32 = ("float16", "bfloat16", "mixed_float16", "mixed_bfloat16", "float64")


def objects(node: Any) -> Iterator[Config]:
    """Every serialised class or function, outermost first."""
    if isinstance(node, dict) and isinstance(node.get("class_name"), str):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from objects(child)


def settings(item: Config) -> Config:
    return item["config"] if isinstance(item.get("config"), dict) else {}


def label(item: Config) -> str:
    """How a message names a layer or function."""
    if isinstance(item.get("config"), str):
        return f"the function {item['config']}"
    name = settings(item).get("name")
    return f"{name} ({item['class_name']})" if name else str(item["class_name"])


def stored_code(architecture: Config) -> list[Config]:
    """The layers whose loading runs code from the file, or a TensorFlow function that reaches outside the model."""
    return [
        item
        for item in objects(architecture)
        if item["class_name"] in ("Lambda", "TorchModuleWrapper", "TFSMLayer")
        or (item["class_name"] == "TFOpLambda" and _SIDE_EFFECTS.search(str(settings(item).get("function"))))
        or (item["class_name"] == "TensorFlowOpLayer" and re.search("File|Func|Print|Save", _node_type(item)))
        or any(isinstance(v, dict) and v.get("class_name") == "__lambda__" for v in settings(item).values())
    ]


def _node_type(item: Config) -> str:
    return str(settings(item).get("node_def", {}).get("op"))


def is_foreign(item: Config) -> bool:
    """Whether Keras would import a module other than its own for this object."""
    return str(item.get("module") or "keras").partition(".")[0] not in _TRUSTED_MODULES


def for_inference(node: Any) -> Any:
    """A float32 copy without training-only settings, which often fail to load. Inference is unchanged."""
    if isinstance(node, list):
        return [for_inference(child) for child in node]
    if not isinstance(node, dict):
        return node
    if str(node.get("module")).startswith("tensorflow.") and str(node.get("config")) in _TF_ACTIVATIONS:
        return node["config"].removesuffix("_v2")
    cleaned: Config = {}
    for key, value in node.items():
        if key == "compile_config" or key.endswith(("_regularizer", "_constraint")):
            cleaned[key] = None
        elif key.endswith("_initializer") and value:
            cleaned[key] = "zeros"  # The saved weights replace it.
        elif key in ("dropout", "recurrent_dropout") and isinstance(value, float):
            cleaned[key] = 0.0  # Keras 3 draws a recurrent layer's masks even where it does not use them.
        elif key == "training" and value is True:
            cleaned[key] = False
        elif key == "dtype" and (settings(value).get("name") if isinstance(value, dict) else value) in _NOT_FLOAT32:
            cleaned[key] = "float32"
        else:
            cleaned[key] = for_inference(value)
    return cleaned


def definitions(architecture: Config) -> Iterator[tuple[str, Config]]:
    """The name of each class or activation that loading will look up, with the object that needs it."""
    for item in objects(architecture):
        if item["class_name"] == "function":
            yield str(item.get("config")), item
        elif not item["class_name"].startswith("__") or is_foreign(item):
            yield item["class_name"], item
        for key in ("activation", "recurrent_activation"):
            if isinstance(name := settings(item).get(key), str):
                yield name, {"class_name": "function", "config": name}


def mark_operations(architecture: Config) -> None:
    """Keras 3 writes `x - 1` to HDF5 under the name of its Subtract layer, and then cannot load it."""
    for item in objects(architecture):
        if item.get("inbound_nodes") and not {"trainable", "layers"} & settings(item).keys():
            item["class_name"] = f"operation>{item['class_name']}"
