"""A compiled model and what Vela says about it. Cycles and times are Vela's estimates, and count no CPU operator."""

from dataclasses import dataclass, field
from typing import Any, Literal

from edgeport.graph import Graph, Op
from edgeport.graph.chains import Chain
from edgeport.hardware import Constraints, Limit, Target
from edgeport.npu.arena import arena_bytes
from edgeport.npu.payload import all_ops, is_npu_op


@dataclass
class Layer:
    """Where one operator of the compiled graph runs and what it costs. An operator that is free has zeros."""

    op: Op
    on_npu: bool = True
    reason: str = ""
    """Why it is on the CPU, in Vela's words."""
    constraint: str = ""
    """The part of `reason` that states the limit, and is the same for every operator that breaks it."""
    fused: str = ""
    """The name of the chain, such as "SiLU", whose lookup table replaced it. The last operator has the cost."""
    merged_into: Op | None = None
    """The operator that the NPU computes in the same pass as this one."""
    miscompiled: bool = False
    """Whether Vela merged its lookup table into a transpose on an NPU where that goes wrong."""
    cycles: int = 0
    compute_cycles: int = 0
    memory_cycles: int = 0
    """The time that the busiest memory takes. It overlaps `compute_cycles`."""
    macs: int = 0
    utilisation: float = 0.0
    """The share of the NPU's multipliers at work, from 0 to 1."""
    weight_bytes: int = 0
    """Its weights, scales and biases as Vela encodes them."""
    sram_bytes: int = 0
    """All that is live in SRAM while it runs."""
    overwrites_table: bool = False
    """Whether Vela chained its lookup table into one pass with another, although the NPU holds only one."""
    weight_wait_cycles: int = 0
    """The wait for its weights to be copied into SRAM, which Vela counts among `compute_cycles`."""

    @property
    def bound(self) -> Literal["compute", "memory"] | None:
        if not self.cycles:
            return None
        arithmetic = self.compute_cycles - self.weight_wait_cycles
        return "memory" if max(self.memory_cycles, self.weight_wait_cycles) > arithmetic else "compute"


@dataclass(frozen=True)
class Footprint:
    """The operator counts and memory needs that can be read from a compiled file alone."""

    graph: Graph = field(repr=False)
    cpu_ops: int
    npu_ops: int
    sram_bytes: int
    arena_bytes: int
    flash_bytes: int

    @property
    def peak(self) -> Layer | None:
        """The first layer at which SRAM use is highest, if that is known."""
        return None

    def violations(self, constraints: Constraints) -> set[Limit]:
        return constraints.violations(self.arena_bytes, self.flash_bytes, (op.kind for op in all_ops(self.graph)))

    def fits(self, target: Target) -> bool:
        return not self.violations(target.constraints)

    def summary(self, target: Target) -> dict[str, Any]:
        """The `npu` object of `NAME.json` and of `check --json`."""
        return {
            "cpu_ops": self.cpu_ops,
            "npu_ops": self.npu_ops,
            "cycles": None,
            "sram_bytes": self.sram_bytes,
            "flash_bytes": self.flash_bytes,
            "arena_bytes": self.arena_bytes,
            "fits": self.fits(target),
        }


@dataclass(frozen=True)
class Compiled(Footprint):
    """Vela's result. `graph` is `model` parsed; `npu_ops` is counted after Vela splits and drops operators."""

    model: bytes = field(repr=False)
    """The contents of `NAME_vela.tflite`."""
    cycles: int
    milliseconds: float
    macs: int
    layers: list[Layer] = field(repr=False)
    """One for each operator of the graph that was compiled, in its order."""
    fused: list[Chain] = field(repr=False)
    unfused: list[Chain] = field(repr=False)
    """Chains that a lookup table might improve, and that were left as they are."""
    vela_version: str
    log: str = field(repr=False)

    @property
    def unattributed_cycles(self) -> int:
        """The cycles that belong to no layer: 0, except on the legacy core and for files with subgraphs."""
        return self.cycles - sum(layer.cycles for layer in self.layers)

    @property
    def refusals(self) -> list[Layer]:
        """The layers on the CPU."""
        return [layer for layer in self.layers if not layer.on_npu]

    @property
    def peak(self) -> Layer | None:
        return max((layer for layer in self.layers if layer.sram_bytes), key=lambda x: x.sram_bytes, default=None)

    def summary(self, target: Target) -> dict[str, Any]:
        estimates = {"cycles": self.cycles, "milliseconds": round(self.milliseconds, 4)}
        return super().summary(target) | estimates | {"fused_tables": len(self.fused)}


def footprint_of(compiled: Graph, file_size: int) -> Footprint:
    """The footprint of a file that was compiled elsewhere. Each command stream counts as one NPU operator."""
    ops = all_ops(compiled)
    streams = [op for op in ops if is_npu_op(op)]
    # The fourth input is what lies in SRAM: the arena itself or, where that is in DRAM, the NPU's cache.
    sram_bytes = max((op.inputs[3].size or op.inputs[2].size for op in streams), default=0)
    return Footprint(compiled, len(ops) - len(streams), len(streams), sram_bytes, arena_bytes(compiled), file_size)
