"""An HDF5 file laid out as tensorflow_model_optimization saves one, against the same arithmetic in NumPy."""

import json
from importlib.util import find_spec

import numpy as np
import pytest

from edgeport.importers import load
from edgeport.importers.keras.files import stage
from edgeport.runtime import Runner

h5py = pytest.importorskip("h5py", reason="the keras extra is not installed")

KERNEL = np.random.default_rng(0).uniform(-1.27, 1.27, (4, 3)).astype(np.float32)
BIAS = np.float32([0.1, -0.2, 0.3])


def item(kind, **config):
    return {"class_name": kind, "config": config}


def write(path, scheme="Default8BitQuantizeConfig"):
    quantizer = item("AllValuesQuantizer", num_bits=8, per_axis=False, symmetric=False, narrow_range=False)
    dense = item("Dense", name="dense", units=3, activation=item("QuantizeAwareActivation", activation="relu"))
    scheme = item(scheme, weight_attrs=["kernel"], activation_attrs=["activation"], quantize_output=False)
    layers = [
        item("InputLayer", name="x", batch_input_shape=[None, 4]),
        item("QuantizeLayer", name="quantize_layer", quantizer=quantizer),
        item("QuantizeWrapper", name="quant_dense", layer=dense, quantize_config=scheme),
    ]
    weights = {
        "quantize_layer": {"quantize_layer_min": 0.0, "quantize_layer_max": 5.1, "optimizer_step": -1},
        "quant_dense": {"bias": BIAS, "kernel": KERNEL, "optimizer_step": -1, "kernel_min": -1.27, "kernel_max": 1.27}
        | {"post_activation_min": 0.0, "post_activation_max": 10.2},
    }
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = json.dumps(item("Sequential", name="net", layers=layers))
        root = file.create_group("model_weights")
        file.attrs["keras_version"] = root.attrs["keras_version"] = "2.15.0"
        root.attrs["layer_names"] = list(weights)
        for layer, values in weights.items():
            group = root.create_group(layer)
            group.update({f"{layer}/{name}:0": value for name, value in values.items()})
            group.attrs["weight_names"] = [f"{layer}/{name}:0" for name in values]
    return path


@pytest.mark.skipif(not find_spec("tensorflow"), reason="the keras extra is not installed")
@pytest.mark.xdist_group("tensorflow")
def test_trained_ranges_become_scales(tmp_path):
    graph = load(write(tmp_path / "qat.h5")).graph
    (dense,) = (op for op in graph.ops if op.type == "FULLY_CONNECTED")
    scales = [tensor.quant.scale for tensor in (*dense.inputs[:2], graph.outputs[0])]
    assert scales == pytest.approx([0.02, 0.01, 0.04])
    x = np.float32([[0.5, 1.0, 2.5, 4.0]])
    expected = np.maximum(x @ KERNEL.round(2) + BIAS, 0)
    np.testing.assert_allclose(Runner(graph).real(x)[0], expected, atol=0.021)


def test_a_scheme_of_the_users_own_stays_custom_code(tmp_path):
    layers = stage(write(tmp_path / "qat.h5", "MyConfig"), tmp_path).architecture["config"]["layers"]
    assert [layer["class_name"] for layer in layers[1:]] == ["QuantizeLayer", "QuantizeWrapper"]
