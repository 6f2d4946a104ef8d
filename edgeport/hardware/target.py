"""What a model is compiled for and must fit in."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from edgeport.hardware.constraints import Constraints
from edgeport.hardware.ini import MEMORY, SYSTEM, Sections, settings

CPUS = ("cortex-m55", "cortex-m85", "cortex-m52", "cortex-m33", "cortex-m7", "cortex-m4", "cortex-a55", "cortex-a53")
_HELIUM_CPUS = ("cortex-m52", "cortex-m55", "cortex-m85")
_U55_PREFIX = "Ethos_U55"


@dataclass(frozen=True)
class StockFirmware:
    """What a board's ready-made firmware supports. None means that there is no known restriction."""

    operators: tuple[str, ...] | None = None
    """The operators that its op resolver registers, besides the NPU's."""
    types: tuple[str, ...] | None = None
    """The element types that it handles in inputs and outputs."""
    layout: str | None = None
    """The entry of `heads.LAYOUTS` in which it reads a detector's outputs."""
    resize: Literal["letterbox", "stretch"] | None = None
    """How it brings a camera frame to the input's size."""
    also_reads: tuple[str, ...] = ()
    """What firmware with a `layout` reads besides such a detector: a "classifier", or "any" model without a head."""
    channels: tuple[int, ...] | None = None
    """The numbers of channels that it can write to an NHWC input."""
    input_size: int | None = None
    """The side of the square input that is compiled into its detector."""
    classes: int | None = None
    """The number of classes that is compiled into its detector."""
    rebuild: str | None = None
    """Where to change those two, as a clause for a finding's fix."""

    def lacks(self, kinds: Iterable[str]) -> list[str]:
        """The operators among `kinds` that it cannot run."""
        return Constraints(operators=self.operators).missing_operators(kinds)


@dataclass(frozen=True)
class Target:
    name: str
    accelerator: str
    """Vela's name for the NPU, such as `ethos-u55-128`."""
    system_config: str
    memory_mode: str
    sections: Sections = field(default_factory=dict, hash=False, repr=False)
    """Vela sections of its own. Any other is looked up in Arm's `vela.ini`."""
    arena_limit: int | None = None
    """Bytes of tensor arena that the firmware has."""
    flash_limit: int | None = None
    """Bytes that the compiled file may take."""
    total_limit: int | None = None
    """Bytes for the arena and the compiled file together, where both lie in one RAM."""
    stock: StockFirmware = StockFirmware()
    vendor_runs_vela: bool = False
    """Whether the vendor's own build compiles the int8 file, which loses fusion."""
    linux: bool = False
    description: str = ""
    deploy: str = "Link {vela} into your firmware; --firmware writes the C sources for that."
    """Which file to deploy, and how. `{int8}` and `{vela}` stand for the two files; see `next_step` for the rest."""
    sources: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    """Where each figure comes from, by its key in the preset."""
    options: tuple[str, ...] = field(default=(), compare=False)
    """The command-line options that select it, for the commands that messages suggest."""
    cpu: str = "cortex-m55"
    """The core that prepares inputs and decodes outputs, by GCC's name for it."""
    cpu_clock_hertz: float = 400e6
    """That core's clock. The default and `cpu`'s are assumptions: the commonest pair on Ethos-U boards."""
    cpu_is_assumed: bool = True
    """Whether no preset gave the CPU's clock, as for the generic targets."""
    model_address: int | None = None
    """Where the sources of `--firmware` read the model, if the vendor's SDK has no room to link it as an array."""
    flash: str = "Write {vela} to the address {address}."
    """How the compiled file gets to `model_address`."""

    @property
    def family(self) -> str:
        """The accelerator's name without its size, such as "ethos-u55"."""
        return self.accelerator.rpartition("-")[0]

    @property
    def macs_per_cycle(self) -> int:
        return int(self.accelerator.rpartition("-")[2])

    @property
    def has_helium(self) -> bool:
        """Whether the CPU has Arm's M-profile vector extension."""
        return self.cpu in _HELIUM_CPUS

    @property
    def cpu_description(self) -> str:
        """For people: "Cortex-M55 at 400 MHz", followed by "(assumed)" where it is."""
        return f"{self.cpu.title()} at {self.cpu_clock_hertz / 1e6:g} MHz" + " (assumed)" * self.cpu_is_assumed

    @property
    def layout(self) -> str | None:
        return self.stock.layout

    @property
    def clock_hertz(self) -> float:
        """The NPU's clock, as Vela's estimates assume it; 0 if its section gives none."""
        return float(settings(self.sections, SYSTEM, self.system_config).get("core_clock", 0))

    @property
    def cache_bytes(self) -> int | None:
        """The SRAM that the NPU has as a cache, where the arena lies in another memory."""
        mode = settings(self.sections, MEMORY, self.memory_mode)
        size = mode.get("arena_cache_size", "")
        return int(size) if size.isdecimal() and mode.get("arena_mem_area") != mode.get("cache_mem_area") else None

    @property
    def vela_config(self) -> str:
        """The text of a Vela `.ini` file with only its system config and its memory mode."""
        return "".join(
            f"[{section}]\n" + "".join(f"{key}={value}\n" for key, value in values.items())
            for section, values in self._vela_settings().items()
        )

    @property
    def constraints(self) -> Constraints:
        return Constraints(self.arena_limit, self.flash_limit, self.total_limit, operators=self.stock.operators)

    def holds(self, arena_bytes: int, flash_bytes: int) -> bool:
        return not self.constraints.violations(arena_bytes, flash_bytes)

    def limit_option(self, limit: str) -> str | None:
        """The option with which the user set the "arena" or "flash" limit; None if the limit is the board's."""
        return option if (option := f"--{limit}-limit") in self.options else None

    def with_own_firmware(self) -> "Target":
        """The same board under `--firmware`, whose sources take the place of the stock firmware's."""
        return replace(self, stock=StockFirmware())

    def named_for_vela(self) -> "Target":
        """The same target, with its system config under a name from which Vela infers the right bus width.

        Vela 5 takes the AXI ports to be 8 bytes wide if the section's name starts with `Ethos_U55`, and 16 otherwise,
        whatever the accelerator. Under a vendor's own name, every bandwidth of a U55 would be doubled.
        """
        is_u55 = self.family == "ethos-u55"
        if is_u55 == self.system_config.startswith(_U55_PREFIX):
            return self
        name = f"{_U55_PREFIX if is_u55 else 'Wide'}_{self.system_config}"
        section = settings(self.sections, SYSTEM, self.system_config)
        return replace(self, system_config=name, sections={**self.sections, f"{SYSTEM}.{name}": section})

    @property
    def takes_compiled_file(self) -> bool:
        """Whether `deploy` uses edgeport's compiled file, as opposed to having the vendor's tools compile another."""
        return "{vela}" in self.deploy

    @property
    def ports(self) -> tuple[int, int, int]:
        """The AXI port, 0 or 1, through which the NPU reaches the weights, the arena and the cache."""
        mode = settings(self.sections, MEMORY, self.memory_mode)
        weights, arena, cache = (int(mode[f"{use}_mem_area"] == "Axi1") for use in ("const", "arena", "cache"))
        return weights, arena, cache

    def next_step(self, int8_file: str, vela_file: str, **figures: int) -> str:
        """`deploy`, filled in. The figures are a model's `width`, `height` and `arena`; a missing one reads WIDTH."""
        unknown = {name: name.upper() for name in ("width", "height", "arena")}
        return _fill(self.deploy, {**unknown, **figures, "int8": int8_file, "vela": vela_file})

    def flash_step(self, vela_file: str) -> str | None:
        """How to put the model where the sources of `--firmware` read it; None if they hold it themselves."""
        if self.model_address is None:
            return None
        return _fill(self.flash, {"vela": vela_file, "address": f"0x{self.model_address:08X}"})

    def to_json(self) -> dict[str, Any]:
        record = {key: value for key, value in asdict(self).items() if key not in ("sections", "options")}
        stock = {key: list(value) if isinstance(value, tuple) else value for key, value in record["stock"].items()}
        return record | {"stock": stock, "vela_settings": self._vela_settings()}

    def _vela_settings(self) -> Sections:
        chosen = ((SYSTEM, self.system_config), (MEMORY, self.memory_mode))
        return {f"{kind}.{name}": settings(self.sections, kind, name) for kind, name in chosen}


def _fill(text: str, values: Mapping[str, object]) -> str:
    """Replace each known `{name}`. Other braces stay, and so do those in the values."""
    return re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), text)
