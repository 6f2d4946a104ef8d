"""What a report is about: one of edgeport's builds, or anyone's file under `check`."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from edgeport.build import Build
from edgeport.checks import CheckResult
from edgeport.emit.next_steps import steps_for_files
from edgeport.findings import Finding
from edgeport.graph import Graph
from edgeport.hardware import Target
from edgeport.npu import Compiled, Footprint


@dataclass(frozen=True)
class Reported:
    name: str
    source: str
    target: Target
    graph: Graph
    findings: list[Finding]
    footprint: Footprint | None
    """None for a file with errors that prevented compiling it."""
    build: Build | None = None

    @classmethod
    def of_build(cls, build: Build) -> "Reported":
        return cls(build.name, build.source, build.target, build.graph, build.findings, build.compiled, build)

    @classmethod
    def of_check(cls, result: CheckResult, path: Path) -> "Reported":
        """Paths in the fixes are cut to the file's name, so that a report is the same wherever it is made."""
        full_path, file_name = (f" {shlex.quote(text)}" for text in (str(path), path.name))
        findings = [replace(finding, fix=finding.fix.replace(full_path, file_name)) for finding in result.findings]
        return cls(path.stem, path.name, result.target, result.graph, findings, result.footprint)

    @property
    def compiled(self) -> Compiled | None:
        """Vela's estimates, which a file that was compiled elsewhere no longer has."""
        return self.footprint if isinstance(self.footprint, Compiled) else None

    @property
    def next_steps(self) -> list[str]:
        """The terminal's steps, with paths from the page's own folder. Only a build has files to deploy."""
        if not self.build:
            return []
        sources = "firmware/" if self.build.settings["firmware"] else None
        return steps_for_files(self.build, f"{self.name}_int8.tflite", f"{self.name}_vela.tflite", sources)

    @property
    def itemised(self) -> bool:
        """Whether there are estimates by layer. Of a file with subgraphs, Vela itemises only the last."""
        compiled = self.compiled
        return compiled is not None and not 0 < compiled.cycles == compiled.unattributed_cycles
