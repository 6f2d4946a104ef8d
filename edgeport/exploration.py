"""What `explore` returns: one row for each build that it made."""

from dataclasses import asdict, dataclass, field
from math import prod
from pathlib import Path

from edgeport.findings import Finding
from edgeport.manifest import Json


@dataclass(frozen=True)
class Row:
    """One build of the model. Times are estimates."""

    target: str
    input_size: tuple[int, int] | None
    """(height, width); None where the input is not a picture."""
    total_ms: float
    npu_ms: float
    arena_bytes: int
    flash_bytes: int
    cpu_ops: int
    """With any operator on the CPU, `total_ms` is a lower bound."""
    fits: bool
    meets_fps: bool
    """True without `--fps`."""
    quality: float | None
    """From 0 to 100; None where nothing could measure it."""
    command: str
    """The `edgeport convert` command that gives this build."""

    def beats(self, other: "Row") -> bool:
        """Whether this build fits, and is both faster and better. Unmeasured, the larger input counts as better."""
        if self.quality is None or other.quality is None:
            better = prod(self.input_size or ()) > prod(other.input_size or ())
        else:
            better = self.quality > other.quality
        return self.fits and better and self.total_ms <= other.total_ms


@dataclass(frozen=True)
class Exploration:
    source: str
    rows: list[Row]
    measure: str
    """What `quality` is, as a phrase."""
    fps: float | None
    failures: dict[str, list[Finding]]
    """By the board's name, the errors that left it without a row."""
    files: list[Path] = field(default_factory=list)

    @property
    def best(self) -> Row | None:
        """The row of the highest quality that fits and is fast enough. Of equals, it is the fastest."""
        usable = [row for row in self.rows if row.fits and row.meets_fps]
        return max(usable, key=lambda row: (round(row.quality or 0), -row.total_ms), default=None)

    def to_json(self) -> Json:
        failures = {name: [finding.to_json() for finding in findings] for name, findings in self.failures.items()}
        return {
            "source": self.source,
            "measure": self.measure,
            "rows": list(map(asdict, self.rows)),
            "failures": failures,
        }
