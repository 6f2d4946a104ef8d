"""The options that `convert` and `compile` share."""

from pathlib import Path

from edgeport.cli import options


def build_options(
    target: options.Target = None,
    outputs: options.Outputs = None,
    firmware: options.Firmware = False,
    output: options.Folder = Path("output"),
    name: options.Name = None,
    data: options.Data = None,
    classes: options.Classes = None,
    optimise: options.Optimise = "speed",
    fuse: options.Fuse = True,
    verify: options.Verify = True,
    strict: options.Strict = False,
    vela_ini: options.VelaIni = None,
    system_config: options.SystemConfig = None,
    memory_mode: options.MemoryMode = None,
    arena_limit: options.ArenaLimit = None,
    flash_limit: options.FlashLimit = None,
) -> None:
    """Only its signature is used."""
