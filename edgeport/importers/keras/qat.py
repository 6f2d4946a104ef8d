"""Read an HDF5 file from quantization-aware training (QAT) without tensorflow_model_optimization.

That package wraps each layer, and stores the trained ranges among the wrapper's weights, as `kernel_min`,
`post_activation_max` and so on. Here each wrapper becomes the worker's `FakeQuantized` layer, with those ranges in its
configuration. TensorFlow's converter turns them into scales.
"""

from typing import Any

from edgeport.importers.keras.config import Config, objects, settings

_WRAPPERS = ("QuantizeWrapper", "QuantizeWrapperV2")
_DEFAULT_SCHEME = (
    "Default8BitActivationQuantizeConfig",
    "Default8BitConvQuantizeConfig",
    "Default8BitConvTransposeQuantizeConfig",
    "Default8BitOutputQuantizeConfig",
    "Default8BitQuantizeConfig",
    "NoOpQuantizeConfig",
)
_QUANTIZERS = ("AllValuesQuantizer", "LastValueQuantizer", "MovingAverageQuantizer")
_WEIGHT_ORDER = ("kernel", "depthwise_kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance")
"""The order in which Keras loads a layer's weights. A wrapper may save them in another."""


def replace_qat_layers(architecture: Config, weights: Any) -> None:
    """Edit the architecture and the file's `model_weights` group.

    Another scheme than the default 8-bit one is the user's code, so its model is left as it is.
    """
    found = [item for item in objects(architecture) if item["class_name"] in (*_WRAPPERS, "QuantizeLayer")]
    # A nested model's weights are in one list, which does not say which layer each belongs to.
    if not all(_is_default(item) and settings(item)["name"] in weights for item in found):
        return
    for item in found:
        config = settings(item)
        ranges = _take_ranges(weights[config["name"]])
        if item["class_name"] == "QuantizeLayer":
            quantizer = settings(config.pop("quantizer") or {})
            ranges = {"output": [*ranges.popitem()[1], quantizer["narrow_range"]]} if quantizer else {}
            config["layer"] = {"class_name": "Activation", "config": {"name": config["name"], "activation": "linear"}}
        else:
            quantized_weights = settings(config.pop("quantize_config")).get("weight_attrs", ())
            ranges = {name: [*bounds, name in quantized_weights] for name, bounds in ranges.items()}
            inner = settings(config["layer"])
            activation = _plain_activation(inner.get("activation"))
            if ranges.keys() & {"pre_activation", "post_activation"}:
                config["activation"], activation = activation, "linear"
            if activation:
                inner["activation"] = activation
        item["class_name"], config["ranges"] = "FakeQuantized", ranges


def _is_default(item: Config) -> bool:
    if item["class_name"] in _WRAPPERS:
        return settings(item)["quantize_config"]["class_name"] in _DEFAULT_SCHEME
    quantizer = settings(item)["quantizer"]
    return not quantizer or (quantizer["class_name"] in _QUANTIZERS and settings(quantizer)["num_bits"] == 8)


def _take_ranges(group: Any) -> dict[str, list[Any]]:
    """Each range's minimum and maximum. The group is left listing only the wrapped layer's own weights."""
    stored = (name.decode() if isinstance(name, bytes) else name for name in group.attrs["weight_names"])
    paths = {path.rpartition("/")[2].partition(":")[0]: path for path in stored}
    paths.pop("optimizer_step", None)
    names = [name.removesuffix("_min") for name in paths if name.endswith("_min")]
    ranges = {name: [group[paths.pop(f"{name}_{end}")][()].tolist() for end in ("min", "max")] for name in names}
    order = [name for name in dict.fromkeys((*_WEIGHT_ORDER, *paths)) if name in paths]
    group.attrs["weight_names"] = [paths[name] for name in order]
    return ranges


def _plain_activation(activation: Any) -> Any:
    if isinstance(activation, dict) and activation.get("class_name") == "QuantizeAwareActivation":
        activation = settings(activation)["activation"]
    is_removed = isinstance(activation, dict) and activation.get("class_name") == "NoOpActivation"
    return "linear" if is_removed else activation
