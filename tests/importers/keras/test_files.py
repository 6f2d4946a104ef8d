"""What is settled before TensorFlow starts."""

import json
import zipfile

import pytest

from edgeport.errors import MissingExtra, UnreadableModel, UnsupportedOperator, UsageError
from edgeport.importers import load
from edgeport.importers.keras import config
from edgeport.importers.keras.files import stage
from edgeport.importers.keras.session import Session

h5py = pytest.importorskip("h5py")


@pytest.fixture(autouse=True)
def no_tensorflow(monkeypatch):
    monkeypatch.setattr(Session, "request", lambda *_, **__: pytest.fail("TensorFlow was started"))


def sequential(kind="Dense", **settings):
    return {
        "class_name": "Sequential",
        "config": {"layers": [{"class_name": kind, "config": {"name": "odd", **settings}}]},
    }


def write_hdf5(path, architecture=None, **attributes):
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes | ({"model_config": json.dumps(architecture)} if architecture else {}))
    return path


def write_archive(path, architecture, keras_version="3.4.0"):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", json.dumps(architecture))
        archive.writestr("metadata.json", json.dumps({"keras_version": keras_version}))
    return path


@pytest.mark.parametrize("write", [write_hdf5, write_archive])
@pytest.mark.parametrize(("version", "loader"), [("2.2.4-tf", "tf_keras"), ("2.15.0", "tf_keras"), ("3.4.0", "keras")])
def test_content_and_version_pick_the_loader(tmp_path, write, version, loader):
    path = write(tmp_path / "Modèle 1.H5", sequential(), keras_version=version)
    before = path.read_bytes()
    staged = stage(path, tmp_path)
    assert (staged.loader, staged.path.suffix) == (loader, ".h5" if write is write_hdf5 else ".keras")
    assert path.read_bytes() == before


@pytest.mark.parametrize("write", [write_hdf5, write_archive])
@pytest.mark.parametrize(
    "architecture",
    [
        sequential("Lambda"),
        sequential("TFOpLambda", function="io.read_file"),
        sequential(activation={"class_name": "__lambda__", "config": {}}),
        sequential("TimeDistributed", layer=sequential("Lambda")),
    ],
)
def test_stored_code_is_refused_by_name(tmp_path, write, architecture):
    with pytest.raises(UnsupportedOperator, match=r"odd \(.*--allow-code"):
        load(write(tmp_path / "model.keras", architecture))


def test_stateful_layer_is_refused(tmp_path):
    with pytest.raises(UnsupportedOperator, match=r"odd \(LSTM\).*--state explicit"):
        load(write_archive(tmp_path / "model.keras", sequential("LSTM", stateful=True)))


def test_training_settings_go():
    policy = {"class_name": "DTypePolicy", "config": {"name": "mixed_float16"}}
    custom = {"class_name": "Mine", "module": "mine", "config": {}}
    architecture = sequential(dtype=policy, kernel_regularizer=custom, bias_initializer=custom, units=3)
    cleaned = config.for_inference(architecture | {"compile_config": {"loss": custom}})
    assert [name for name, _ in config.definitions(cleaned)] == ["Sequential", "Dense"]
    assert cleaned["config"]["layers"][0]["config"].items() >= {"dtype": "float32", "units": 3}.items()


def test_unreadable_files_are_named(tmp_path):
    whole = write_hdf5(tmp_path / "whole.h5", sequential()).read_bytes()
    (tmp_path / "cut.h5").write_bytes(whole[:300])
    (tmp_path / "pointer.keras").write_text("version https://git-lfs.github.com/spec/v1\n")
    write_hdf5(tmp_path / "weights.h5", layer_names=["dense"])
    write_hdf5(tmp_path / "data.h5")
    write_hdf5(tmp_path / "old.h5", sequential(), keras_version="1.2.2")
    (tmp_path / "folder").mkdir()
    causes = {
        "cut.h5": "truncated",
        "pointer.keras": "LFS pointer",
        "weights.h5": "only weights.*model.json",
        "data.h5": "no Keras model",
        "old.h5": "Keras 1.2.2",
        "folder": "no saved_model.pb",
    }
    for name, cause in causes.items():
        with pytest.raises(UnreadableModel, match=cause):
            load(tmp_path / name)


def test_an_object_that_is_no_model():
    with pytest.raises(UsageError, match="neither a path nor"):
        load({"layers": []})


def test_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setattr("edgeport.importers.extras.find_spec", lambda name: None)
    with pytest.raises(MissingExtra, match=r"pip install .edgeport\[keras\]"):
        load(write_hdf5(tmp_path / "model.h5", sequential()))
