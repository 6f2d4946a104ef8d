"""Every rule is registered, explained and run."""

import ast
import subprocess
import sys
from pathlib import Path
from typing import get_args

import edgeport
from edgeport import explaining
from edgeport.checks import check_graph, checker
from edgeport.findings import RULES, Observation, Phase, rule
from tests.npu.models import U55, Net

SOURCES = Path(edgeport.__file__).parent.rglob("*.py")
NODES = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text("utf-8")))]
PHASES = [*checker.BEFORE_VELA, *checker.SOURCE, *checker.AFTER_VELA, *checker.VENDOR_BUILD]


def called(node):
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else None


def test_explain_alone_registers_every_rule_once():
    functions = [node for node in NODES if isinstance(node, ast.FunctionDef)]
    codes = [node.name.replace("_", "-") for node in functions if "rule" in map(called, node.decorator_list)]
    script = "import edgeport.explaining, edgeport.findings; print(*edgeport.findings.RULES)"
    registered = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert sorted(registered) == sorted(codes)


def test_a_rule_without_a_phase_is_called_by_a_stage():
    calls = set(map(called, NODES))
    assert [code for code, each in RULES.items() if not each.phase and code.replace("-", "_") not in calls] == []


def test_the_checker_runs_every_phase_and_a_root_cause_first():
    assert tuple(PHASES) == get_args(Phase)
    order = [code for phase in PHASES for code, each in RULES.items() if each.phase == phase]
    for position, code in enumerate(order):
        assert RULES[code].hidden_by in (None, *order[:position]), code


def test_a_new_rule_runs_and_is_explained_with_no_wiring():
    try:

        @rule("info", phase="types", always_shown=True)
        def single_layer(subject):
            """The model has one layer."""
            yield Observation(f"{subject.path} has {len(subject.ops)} layer.", "Add more.")

        n = Net()
        [finding] = check_graph(n.graph(n.layer(n.x)), U55)
        assert (finding.code, finding.message, finding.always_shown) == ("single-layer", "MODEL has 1 layer.", True)
        assert explaining.explain("single-layer").text == "The model has one layer."
        n = Net(dtype="float32")
        assert [finding.code for finding in check_graph(n.graph(n.layer(n.x)), U55)] == ["not-quantized"]
    finally:
        del RULES["single-layer"], explaining.PAGES["single-layer"]
