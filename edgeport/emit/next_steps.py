"""What to do with a build's files, for this model on this board."""

from edgeport.build import Build
from edgeport.checks.boards import stock_firmware_reads
from edgeport.emit.firmware import identifier
from edgeport.graph.layout import image_shape


def deployment_steps(build: Build) -> list[str]:
    """A sentence or two for each step, in order. The build's files must have been written."""
    folder = build.files[0].parent
    int8, vela = (str(path) for path in build.files[:2])
    return steps_for_files(build, int8, vela, next((str(p.parent) for p in build.files if p.parent != folder), None))


def steps_for_files(build: Build, int8: str, vela: str, sources: str | None) -> list[str]:
    """The same steps, with these names for the two models and for the folder of `--firmware`, if there is one."""
    target = build.target
    if sources is None:
        return [_without_sources(build, int8, vela)]
    if target.linux:
        return [f"Copy {vela} and the script in {sources} to the board. With no argument it tests itself."]
    header = f"{identifier(build.name)}_model.h"
    steps = [f"Build the sources in {sources} into your firmware; the top of {header} shows the calls."]
    if flash := target.flash_step(vela):
        steps.append(f"They read the model from flash, at 0x{target.model_address:08X}. {flash}")
    return steps


def _without_sources(build: Build, int8: str, vela: str) -> str:
    target = build.target
    if not stock_firmware_reads(build.findings):
        return "Run the same command with --firmware: this model does not suit the board's stock firmware."
    if build.unfused and not build.unfused.fits(target) and not target.takes_compiled_file:
        return "Run the same command with --firmware: as the vendor's tools compile it, the model does not fit."
    figures = {"arena": build.compiled.arena_bytes}
    if picture := image_shape(build.graph.inputs[0].shape):
        figures |= {"height": picture.height, "width": picture.width}
    return target.next_step(int8, vela, **figures)
