"""With the real TensorFlow. Each import starts it, so each model holds many things at once."""

import gc
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from edgeport.errors import ImportMismatch, UnsupportedOperator
from edgeport.graph import OPAQUE
from edgeport.graph.states import state_indices, with_states
from edgeport.importers import load
from edgeport.importers.verify import verify_import
from edgeport.options import ImportOptions
from edgeport.runtime import Runner

pytestmark = [
    pytest.mark.skipif(not find_spec("tensorflow"), reason="the keras extra is not installed"),
    pytest.mark.xdist_group("tensorflow"),
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modèles enregistrés")
    subprocess.run([sys.executable, Path(__file__).with_name("models.py")], cwd=folder, check=True)
    return folder


def agrees(path, atol=1e-5, **options):
    source = load(path, ImportOptions(**options))
    source.graph.validate()
    inputs, outputs = (list(np.load(f"{path}.{side}.npz").values()) for side in ("inputs", "outputs"))
    verify_import(source, inputs)
    for ours, theirs in zip(Runner(source.graph)(*inputs), outputs, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=atol, strict=True)
    return source, inputs


@pytest.mark.parametrize("name", ["keras3.h5", "saved_model"])
def test_ports_and_layers_keep_their_names(saved, name, capfd):
    capfd.readouterr()
    source, inputs = agrees(saved / name, input_size=(8, 6))
    assert capfd.readouterr() == ("", "")
    graph = source.graph
    assert [tensor.name for tensor in (*graph.inputs, *graph.outputs)] == ["picture", "extra", "zeta", "alpha"]
    ops = {op.type: op for op in graph.ops}
    assert ops["CONV_2D"].sources == ("stem",)
    assert ops.keys() >= {"RESIZE_NEAREST_NEIGHBOR"}
    assert ops.keys().isdisjoint({OPAQUE, "TILE"})

    ops["FULLY_CONNECTED"].inputs[2].data = np.ones(2, np.float32)
    with pytest.raises(ImportMismatch, match=source.runtime):
        verify_import(source, inputs)


def test_stateful_layers_get_inputs_and_outputs(saved):
    graph = with_states(load(saved / "stateful.keras", ImportOptions(state=("explicit",))).graph)
    assert state_indices(graph) == [(1, 1), (2, 2), (3, 3)]
    run, states = Runner(graph), [np.zeros((1, 3), np.float32)] * 3
    for step, expected in zip(*np.load(saved / "stateful.npz").values(), strict=True):
        result, *states = run(step, *states)
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.slow
def test_keras_2_weights_beside_their_architecture(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    source, _ = agrees(saved / "keras2_weights.h5")
    assert {op.label for op in source.graph.ops} >= {"front", "memory"}
    assert not any(op.type in (OPAQUE, "REVERSE_V2") for op in source.graph.ops)
    assert any(tmp_path.iterdir())
    del source
    gc.collect()
    assert not any(tmp_path.iterdir())


def test_custom_layer_needs_consent(saved):
    with pytest.raises(UnsupportedOperator, match=r"twice \(Doubler\).*custom\.py.*--allow-code"):
        load(saved / "custom.keras")
    source, _ = agrees(saved / "custom.keras", atol=2e-3, allow_code=True)
    assert {tensor.dtype for op in source.graph.ops for tensor in op.outputs} == {"float32"}


@pytest.mark.slow
def test_an_open_batch_leaves_no_shape_arithmetic(saved):
    source, _ = agrees(saved / "reshape.keras")
    assert [op.type for op in source.graph.ops] == ["RESHAPE", "CONV_2D"]


@pytest.mark.slow
def test_suppression_arrives_opaque(saved):
    source = load(saved / "detector")
    kinds = {op.kind for op in source.graph.ops if op.type == OPAQUE}
    assert "FlexCombinedNonMaxSuppression" in kinds
    assert any(kind.startswith("NON_MAX_SUPPRESSION") for kind in kinds)
    image = np.random.default_rng(0).integers(0, 256, (1, 16, 16, 3)).astype(np.float32)
    verify_import(source, [image])
    assert source.reference([image], ["boxes"])[0].shape == (1, 5, 4)


LIVE = """
import keras, numpy as np
from edgeport.importers import load
from edgeport.runtime import Runner

model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2), keras.layers.Lambda(lambda x: x * x)])
x = np.ones((1, 3), np.float32)
np.testing.assert_allclose(Runner(load(model).graph)(x)[0], model(x), atol=1e-5)
"""


@pytest.mark.slow
def test_live_model_with_a_lambda():
    assert subprocess.run([sys.executable, "-c", LIVE], check=True, stdout=subprocess.PIPE).stdout == b""
