"""The script in which TensorFlow runs. It answers one line of JSON with another, and imports nothing of edgeport's."""

import builtins
import importlib
import inspect
import json
import os
import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Port = tuple[str, list[int] | None, str]
"""An input's name, its shape with -1 where that is open, and its type."""


class Worker:
    def __init__(self) -> None:
        self.custom: dict[str, Any] = {}
        self.ports: list[Port] = []
        self.call: Callable[..., Any]
        self.model: Any
        self.function: Any

    def undefined(self, loader: str, names: list[str], code: str | None) -> list[str]:
        """Which classes and functions neither Keras nor the user's file defines."""
        keras = importlib.import_module(loader)
        if code:
            sys.path.insert(0, str(Path(code).parent))
            self.custom = {name: item for name, item in runpy.run_path(code).items() if not name.startswith("__")}
        layers = _classes(loader, "layers", "engine", "models", "legacy.layers")
        operations = {f"operation>{name}": item for name, item in _classes(loader, "ops").items()}
        # An HDF5 file names no modules, and Keras looks only among its public layers.
        hidden = {name: item for name, item in layers.items() if not hasattr(keras.layers, name)} | operations
        # TensorFlow's own functions, given as activations, and the layer that qat.py writes.
        hidden |= {"relu6": tf.nn.relu6, "softmax_v2": tf.nn.softmax, "FakeQuantized": _fake_quantized(keras)}
        if not hasattr(keras.activations, "leaky_relu"):
            hidden["leaky_relu"] = tf.nn.leaky_relu
        own = {name: self.custom.get(name.rpartition(">")[2]) for name in names}
        self.custom |= {name: item for name in names if (item := own[name] or hidden.get(name))}
        known = {*layers, *_classes(loader, "ops"), *dir(keras.layers), *dir(keras.activations), *self.custom}
        known |= {"DTypePolicy", "FloatDTypePolicy", "Policy", "TensorShape"}
        return [name for name in names if name not in known and name.removeprefix("Keras>") not in known]

    def load(self, loader: str, path: str, allow_code: bool) -> dict[str, Any]:
        outputs, layers = self._saved_model(path) if loader == "saved_model" else self._keras(loader, path, allow_code)
        states = [] if loader == "saved_model" else self._expose_states()
        return {"inputs": self.ports, "outputs": outputs, "layers": layers, "states": states}

    def _expose_states(self) -> list[str]:
        """Give the states of `stateful=True` layers inputs and outputs, after the model's own. Return their names."""
        layers = [x for x in self.model._flatten_layers() if hasattr(x, "cell") and getattr(x, "stateful", False)]
        values: dict[str, list[Any]] = {}
        ports: list[tuple[str, list[int]]] = []
        for layer in layers:
            states = tf.nest.flatten(layer.states)
            stem = f"{layer.name}_{len(values)}" if layer.name in values else layer.name
            values[stem] = list(states)
            ports += [(f"{stem}_state_{number}", [1, *state.shape[1:]]) for number, state in enumerate(states)]
            layer.stateful, layer.call = False, _with_state(layer, values[stem])
        own_call, own_inputs = self.call, len(self.ports)

        def call(*inputs: Any) -> Any:
            given = iter(inputs[own_inputs:])
            for states in values.values():
                states[:] = [next(given) for _ in states]
            return [*own_call(*inputs[:own_inputs]), *(state for states in values.values() for state in states)]

        self.call = call
        self.ports += [(f"{name}_in", shape, "float32") for name, shape in ports]
        return [name for name, _ in ports]

    def _keras(self, loader: str, path: str, allow_code: bool) -> tuple[list[str], list[str]]:
        keras = importlib.import_module(loader)
        if allow_code:  # A Lambda's code is stored without the names that its script had imported.
            vars(builtins).update({"K": keras.backend, "keras": keras, "np": np, "tf": tf} | self.custom)
        model = keras.models.load_model(path, self.custom, compile=False, safe_mode=not allow_code)
        if not getattr(model, "inputs", None):
            raise ValueError("it does not record the shape of its input")
        layers = list(model._flatten_layers(include_self=False))
        for number, layer in enumerate(layers):
            layer.call = _marked(layer.call, number)
        # Layers take any batch, whichever the model was built with.
        self.ports = [_port(x._keras_history[0].name, (None, *x.shape[1:]), x.dtype) for x in model.inputs]
        structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
        results = getattr(model, "_outputs_struct", getattr(model, "_nested_outputs", ()))

        def call(*inputs: Any) -> Any:
            nested = inputs[0] if structure is None else tf.nest.pack_sequence_as(structure, inputs)
            return tf.nest.flatten(model(nested, training=False))

        self.model, self.call = model, call
        outputs = [tensor._keras_history[0].name for tensor in model.outputs]
        is_flat_dict = isinstance(results, dict) and not any(map(tf.nest.is_nested, results.values()))
        return sorted(results) if is_flat_dict else outputs, [layer.name for layer in layers]

    def _saved_model(self, path: str) -> tuple[list[str], list[str]]:
        """As a TensorFlow graph, in which Lambda and custom layers are traced already and need no code."""
        self.model = tf.saved_model.load(path)
        signatures = self.model.signatures
        if not signatures:
            raise ValueError("it has no serving signature")
        signature = signatures.get("serving_default") or signatures[min(signatures)]
        input_order, output_order = _keras_order(Path(path))
        served = getattr(getattr(self.model, "serve", None), "input_signature", None)  # What Keras 3 exports.
        input_order += [spec.name for spec in tf.nest.flatten(served or [])]
        specs = signature.structured_input_signature[1]
        inputs, outputs = _ordered(specs, input_order), _ordered(signature.structured_outputs, output_order)
        self.ports = [_port(name, specs[name].shape, specs[name].dtype) for name in inputs]

        def call(*values: Any) -> Any:
            results = signature(**dict(zip(inputs, values, strict=True)))
            return [results[name] for name in outputs]

        self.call = call
        return outputs, []

    def convert(self, shapes: list[list[int]], path: str) -> None:
        """Write a float TFLite file. Whatever has no builtin form stays, as a Flex or custom operator."""
        specs = [
            tf.TensorSpec(shape, port[2], f"port_{number:04}")
            for number, (shape, port) in enumerate(zip(shapes, self.ports, strict=True))
        ]

        def numbered(*inputs: Any) -> dict[str, Any]:
            return {f"port_{number:04}": output for number, output in enumerate(self.call(*inputs))}

        self.function = tf.function(numbered).get_concrete_function(*specs)
        try:
            content = _to_tflite(self.function, None)
        except ValueError:  # It writes to a variable, so cannot be frozen. The slower route keeps variables.
            content = _to_tflite(self.function, self.model)
        Path(path).write_bytes(content)

    def run(self, arrays: str) -> None:
        with np.load(arrays) as stored:
            inputs = [tf.cast(value, port[2]) for value, port in zip(stored.values(), self.ports, strict=True)]
        try:
            outputs = self.function(*inputs)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            # On a CPU, only XLA has kernels for channels-first layers.
            outputs = tf.function(self.function, jit_compile=True)(*inputs)
        np.savez(arrays, *(output.numpy() for output in tf.nest.flatten(outputs)))


def _fake_quantized(keras: Any) -> Any:
    class FakeQuantized(keras.layers.Wrapper):  # type: ignore[misc]
        """A layer whose weights and results are rounded to 8 bits, as they were in quantization-aware training.

        `ranges` maps a weight's name, "pre_activation", "post_activation" or "output" to its minimum, its maximum and
        whether it has the narrow range of 255 levels.
        """

        def __init__(self, layer: Any, ranges: dict[str, Any], activation: Any = None, **keywords: Any) -> None:
            super().__init__(layer, **keywords)
            self.activate = keras.activations.get(activation)
            self.round: Any = lambda name, x: _fake_quantize(x, *ranges[name]) if name in ranges else x
            self.rounded_weights = tuple(name for name in ranges if not name.endswith(("_activation", "output")))

        def call(self, inputs: Any, **keywords: Any) -> Any:
            attributes: Any = vars(self.layer)  # Plain assignment would make Keras forget the variables.
            variables = {name: attributes[name] for name in self.rounded_weights}
            attributes.update({name: self.round(name, variable) for name, variable in variables.items()})
            try:
                result = self.round("pre_activation", self.layer(inputs, **keywords))
            finally:
                attributes.update(variables)
            return self.round("output", self.round("post_activation", self.activate(result)))

    return FakeQuantized


def _fake_quantize(x: Any, low: Any, high: Any, narrow_range: bool) -> Any:
    if np.size(low) > 1:
        return tf.quantization.fake_quant_with_min_max_vars_per_channel(x, low, high, narrow_range=narrow_range)
    return tf.quantization.fake_quant_with_min_max_vars(
        x, np.ravel(low)[0].item(), np.ravel(high)[0].item(), 8, narrow_range
    )


def _to_tflite(function: Any, owner: Any) -> Any:
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], owner)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter.allow_custom_ops = True
    converter._experimental_lower_tensor_list_ops = False
    return converter.convert()


def _classes(loader: str, *packages: str) -> dict[str, Any]:
    prefixes = tuple(f"{loader}.src.{package}" for package in packages)
    modules = [sys.modules[name] for name in sorted(sys.modules) if name.startswith(prefixes)]
    return {
        item.__name__: item
        for module in modules
        for item in vars(module).values()
        if inspect.isclass(item) and item.__module__ == module.__name__
    }


def _marked(call: Callable[..., Any], number: int) -> Callable[..., Any]:
    """Wrap a layer's `call` in a name scope with its number. TensorFlow would add suffixes to its name."""

    def marked(*arguments: Any, **keywords: Any) -> Any:
        with tf.name_scope(f"layer.{number}."):
            return call(*arguments, **keywords)

    return marked


def _with_state(layer: Any, states: list[Any]) -> Callable[..., Any]:
    """Wrap a recurrent layer's `call`, so that it starts from `states` and leaves its last state there."""
    own_call, returns_state = layer.call, layer.return_state

    def call(*arguments: Any, **keywords: Any) -> Any:
        layer.return_state = True
        results = own_call(*arguments, **keywords | {"initial_state": list(states)})
        layer.return_state = returns_state
        states[:] = tf.nest.flatten(results[1:])
        return results if returns_state else results[0]

    return call


def _port(name: str, shape: Any, dtype: Any) -> Port:
    shape = tf.TensorShape(shape)
    sizes = None if shape.rank is None else [-1 if size is None else size for size in shape.as_list()]
    return name, sizes, tf.as_dtype(dtype).name


def _keras_order(folder: Path) -> tuple[list[str], list[str]]:
    """A signature's ports are unordered, but Keras 2 leaves its configuration in the folder too."""
    stored = b"".join(path.read_bytes() for path in sorted(folder.glob("*.pb")))
    ports = re.findall(rb'"input_layers": (\[.*?\]), "output_layers": (\[.*?\])\}', stored)
    names = [[re.findall(r'"([^"]+)"', side.decode(errors="replace")) for side in pair] for pair in ports]
    return [name for pair in names for name in pair[0]], [name for pair in names for name in pair[1]]


def _ordered(names: Any, order: list[str]) -> list[str]:
    """In `order`, and otherwise with output_2 before output_10."""

    def place(name: str) -> tuple[int, str]:
        return order.index(name) if name in order else len(order), re.sub(r"\d+", lambda n: n[0].zfill(9), name)

    return sorted(names, key=place)


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever TensorFlow or the user's code prints goes to the log.
    worker = Worker()
    for line in sys.stdin:
        action, arguments = json.loads(line)
        try:
            reply = {"result": getattr(worker, action)(**arguments)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        replies.write(json.dumps(reply) + "\n")
        replies.flush()


if __name__ == "__main__":
    serve()
