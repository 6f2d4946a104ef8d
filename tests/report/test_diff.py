import json
import shutil
from pathlib import Path

import pytest

import edgeport
from edgeport import UsageError
from tests.npu.models import Net
from tests.pipeline.harness import edgeport_command
from tests.report.harness import save, table, with_islands


@pytest.fixture
def edited(demo):
    """Writes the demo's record with round figures and some changes, each a dotted path and a value."""

    def write(name, changes=()):
        record = json.loads(demo.files[2].read_text())
        figures = {"npu.cycles": 1000, "evaluation.map": 90.3, "agreement.value": 100}
        figures |= {f"npu.{memory}_bytes": 10240 for memory in ("sram", "arena", "flash")}
        for path, value in (figures | dict(changes)).items():
            *parents, last = (int(key) if key.isdecimal() else key for key in path.split("."))
            holder = record
            for key in parents:
                holder = holder[key]
            holder[last] = value
        Path(name).write_text(json.dumps(record))
        return name

    return write


def test_a_build_does_not_differ_from_itself(demo):
    result = edgeport.diff(demo.files[2], demo.files[2], fail_on="all,scales").to_json()
    assert all(figure["old"] == figure["new"] for figure in result.pop("figures"))
    assert result.pop("ok") and not any(result.values())


@pytest.mark.parametrize(
    ("guard", "key", "passes", "fails"),
    [
        ("cycles", "npu.cycles", 900, 1001),
        ("cycles=2%", "npu.cycles", 1020, 1021),
        ("cycles=50", "npu.cycles", 1050, 1051),
        ("SRAM=1KiB", "npu.sram_bytes", 11264, 11265),
        ("arena=0", "npu.arena_bytes", 10240, 10241),
        ("flash=10%", "npu.flash_bytes", 11264, 11265),
        ("cpu-ops", "npu.cpu_ops", 0, 1),
        ("cpu_ops=2", "npu.cpu_ops", 2, 3),
        ("accuracy", "evaluation.map", 95, 90.299),
        ("accuracy=0.1", "evaluation.map", 90.2, 90.19),
        ("accuracy=50", "evaluation.map", 50, float("nan")),
        ("agreement=5", "agreement.value", 95, 94),
        ("agreement=5", "agreement.measure", "detections", "snr"),
        ("io", "inputs.0.shape", [1, 128, 128, 3], [1, 96, 96, 3]),
        ("io", "outputs.5.dtype", "int8", "int16"),
        ("io", "preprocessing.resize", "letterbox", "stretch"),
        ("io", "head.names.0", "circle", "disc"),
        ("scales", "inputs.0.zero_point", -128, 0),
        ("warnings", "findings.0.severity", "info", "warning"),
        ("fit", "npu.fits", True, False),
    ],
)
def test_a_guard_fails_only_past_its_tolerance(edited, guard, key, passes, fails):
    old, name = edited("old.json"), guard.partition("=")[0].lower().replace("_", "-")
    assert edgeport.diff(old, edited("new.json", {key: passes}), fail_on=guard).ok
    new = edited("new.json", {key: fails})
    assert [found.guard for found in edgeport.diff(old, new, fail_on=[guard]).regressions] == [name]
    assert edgeport.diff(old, new, fail_on="all").ok == (name == "scales")
    assert edgeport.diff(old, new).ok


def test_a_tolerance_holds_beside_all_in_either_order(edited):
    old, new = edited("old.json"), edited("new.json", {"npu.cycles": 1010, "outputs": []})
    for guards in (["all", "cycles=1%"], "cycles=1%, all"):
        assert edgeport.diff(old, new, fail_on=guards).regressions == [("io", "outputs.count changed")]


def test_a_guard_cannot_pass_for_want_of_a_figure(edited):
    scored, unscored = edited("scored.json"), edited("unscored.json", {"evaluation": None})
    assert edgeport.diff(scored, unscored, fail_on="all").regressions[0].message == "map is no longer measured"
    assert edgeport.diff(unscored, scored, fail_on="all").ok
    with pytest.raises(UsageError, match="--data"):
        edgeport.diff(unscored, scored, fail_on="accuracy")


@pytest.mark.parametrize(
    "guard", ["speed", "", "cycles=", "cycles=-1", "cycles=nan", "cycles=2KiB", "io=1", "sram=big"]
)
def test_a_guard_that_makes_no_sense_is_refused(demo, guard):
    with pytest.raises(UsageError):
        edgeport.diff(demo.files[2], demo.files[2], fail_on=guard)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "Cannot read"),
        (b"\x1c\0\0\0TFL3\xff", "not JSON"),
        (b"[]", "not the record"),
        (b'{"images": []}', "not the record"),
        (b'{"npu": {"cycles": "many"}, "findings": []}', "not the record"),
        (b'{"format": 2}', "newer edgeport"),
    ],
)
def test_another_kind_of_file_is_refused(demo, content, said):
    if content:
        Path("other.json").write_bytes(content)
    with pytest.raises(UsageError, match=said):
        edgeport.diff(demo.files[2], "other.json")


def test_it_reads_what_check_prints_as_powershell_saves_it():
    record = edgeport.check(save(with_islands())).to_json()
    Path("old.json").write_text(json.dumps(record), "utf-16")
    Path("refused.json").write_text(json.dumps(record | {"npu": None}), "utf-8-sig")
    assert edgeport.diff("old.json", "old.json", fail_on="all").ok
    assert not edgeport.diff("old.json", "refused.json", fail_on="cycles=10%").ok


def test_the_command_names_the_layers_that_got_slower(demo, tmp_path):
    net = Net((1, 32, 32, 8))
    model = save(net.graph(net.swish(net.layer(net.layer(net.x)), name="activation")))
    fused, unfused = (
        edgeport.compile(model, target="ethos-u55-128", fuse=fuse, verify=False, name=str(fuse))
        for fuse in (True, False)
    )
    old, new = fused.files[2], unfused.files[2]
    done = edgeport_command("diff", old, new, "--fail-on", "cycles=5%", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "")
    assert (
        f"regression [cycles] cycles rose from {fused.compiled.cycles:,} to {unfused.compiled.cycles:,}" in done.stdout
    )
    slowest = max(
        (r for r in table(unfused.files[4]) if r["type"] in ("MUL", "LOGISTIC")), key=lambda r: int(r["cycles"])
    )
    assert slowest["layer"] in done.stdout and "settings.fuse: true -> false" in done.stdout

    done = edgeport_command("diff", new, old, "--fail-on", "cycles", "--json", cwd=tmp_path)
    assert done.returncode == 0 and json.loads(done.stdout)["figures"][0]["new"] == fused.compiled.cycles

    assert edgeport.diff(old, new).layers and not edgeport.diff(demo.files[2], new).layers
    shutil.copy(edgeport.check(model, target="ethos-u55-32", report="other").files[1], unfused.files[4])
    assert not edgeport.diff(old, new).layers


def test_names_reach_the_terminal_as_text(edited, tmp_path):
    old, new = edited("old.json"), edited("new.json", {"inputs.0.name": "[red]\x1b[2Jx"})
    done = edgeport_command("diff", old, new, cwd=tmp_path)
    assert done.returncode == 0 and "inputs[0].name: images -> [red]\\x1b[2Jx" in done.stdout
