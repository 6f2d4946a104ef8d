"""What is checked in a .pt2 file before PyTorch sees it. These tests need no PyTorch."""

import json
import sys
import zipfile

import pytest

from edgeport import importers
from edgeport.errors import MissingExtra, UnreadableModel, UnsupportedOperator, UsageError
from edgeport.importers.torch.archive import without_code
from edgeport.options import ImportOptions


def write(path, graph=None, weight=None, more=None):
    members = {
        "models/model.json": json.dumps(graph or {}),
        "data/weights/model_weights_config.json": json.dumps({"config": {"w": weight} if weight else {}}),
        "data/constants/model_constants_config.json": json.dumps({"config": {}}),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | (more or {})).items():
            archive.writestr(f"net/{name}", content)
    return path


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


@pytest.mark.parametrize(
    "content",
    [
        {"weight": {"path_name": "weight_0", "use_pickle": True}},
        {"weight": {"path_name": "opaque_obj_0", "use_pickle": False}},
        {"more": {"data/weights/model.pt": "a pickle"}},
        {"graph": {"target": "torch.os.getcwd"}},
        {"graph": {"target": "torch.ops.aten.from_file.default"}},
        {"graph": {"as_operator": "torch.load"}},
        {"graph": {"expr_str": "print(1)"}},
        {"graph": {"expr_str": "Add('print(1)', Integer(1))"}},
        {"graph": {"name": "x=print(1)"}},
        {"graph": {"tensor_values": {'a"+print(1)+"': 1}}},
    ],
)
def test_stored_code_needs_the_flag(tmp_path, no_torch, content):
    path = write(tmp_path / "net.pt2", **content)
    with pytest.raises(UnsupportedOperator, match="--allow-code"):
        importers.load(path)
    with pytest.raises(MissingExtra, match=r'pip install "edgeport\[torch\]"') as error:
        importers.load(path, ImportOptions(allow_code=True))
    assert error.value.exit_status == 2


def test_the_copy_keeps_the_graph_and_drops_what_would_run(tmp_path):
    kept = {"target": "torch.ops.aten.__and__.Tensor", "expr_str": "Mul(Integer(-2), Symbol('s7', integer=True))"}
    structure = {"type": "collections.defaultdict", "context": {"default_factory_module": "this"}, "children_spec": []}
    graph = kept | {"guards_code": ["print(1)"], "out_spec": json.dumps([1, structure])}
    more = {"data/sample_inputs/model.pt": "a pickle", "data/aotinductor/model/a.so": "", "models/other.json": "{}"}
    with zipfile.ZipFile(without_code(write(tmp_path / "net.pt2", graph, more=more))) as copy:
        assert not [name for name in copy.namelist() if "aotinductor" in name or "other" in name]
        assert copy.read("model/data/sample_inputs/model.pt") == b""
        copied = json.loads(copy.read("model/models/model.json"))
    assert "this" not in copied.pop("out_spec")
    assert copied == kept | {"guards_code": []}


def test_other_files_are_named(tmp_path):
    path = write(tmp_path / "net.pt2")
    with pytest.raises(UsageError, match="example_inputs is for a torch"):
        importers.load(path, example_inputs=(1,))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UnreadableModel, match="truncated"):
        importers.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("net/data.pkl", "")
    with pytest.raises(UnreadableModel, match="a checkpoint"):
        importers.load(path)
