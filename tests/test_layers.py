"""Imports point one way: a package imports only from the groups below its own."""

import ast
from pathlib import Path

import edgeport

GROUPS = [
    ["__main__"],
    ["supervisor"],
    ["cli"],
    ["__init__"],
    ["api", "explaining"],
    ["search"],
    ["stages", "emit"],
    ["build", "exploration", "job", "model"],
    ["checks", "evaluate"],
    ["frame"],
    ["frame_costs"],
    ["importers", "quantize", "npu", "simulate"],
    ["heads", "rewrites", "samples"],
    ["runtime", "hardware"],
    ["litert_aborts"],
    ["graph"],
    ["options"],
    ["manifest", "limits", "files", "progress"],
    ["errors"],
    ["findings", "text"],
]
DEPTH = {name: depth for depth, group in enumerate(GROUPS) for name in group}
ROOT = Path(edgeport.__file__).parent


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (module.split(".")[1] for module in modules if module.startswith("edgeport."))


def test_imports_point_down():
    upward = []
    for path in sorted(ROOT.rglob("*.py")):
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        upward += [
            f"{path.relative_to(ROOT)} imports {other}"
            for other in imported_parts(path)
            if other != own and DEPTH[other] <= DEPTH[own]
        ]
    assert not upward


def test_only_the_command_line_prints():
    printing = {"typer", "rich", "click"}
    for path in ROOT.rglob("*.py"):
        if path.relative_to(ROOT).parts[0] != "cli":
            tree = ast.parse(path.read_text(encoding="utf-8"))
            modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
            modules |= {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
            assert printing.isdisjoint(module.split(".")[0] for module in modules), path
