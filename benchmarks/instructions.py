"""Build C for the Cortex-M55, run it in QEMU, and count its instructions.

With `-icount`, QEMU's clock advances by a fixed time for each instruction, so a timer on the board counts them.
They are instructions, not cycles: QEMU has no pipeline, caches or wait states, and a Helium instruction counts as one.
"""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

BOARD = Path(__file__).resolve().parents[1] / "examples/firmware/qemu"
TOOLS = ("arm-none-eabi-gcc", "qemu-system-arm")
HELIUM, PLAIN = "cortex-m55", "cortex-m55+nomve"
"""The values of `-mcpu` with and without Helium."""

_WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wdouble-promotion", "-Werror"]
_LINK = ["-T", str(BOARD / "an547.ld"), "-nostartfiles", "--specs=rdimon.specs", "-Wl,--gc-sections"]
_QEMU = ["-machine", "mps3-an547", "-display", "none", "-serial", "none", "-monitor", "none"]
_QEMU += ["-nic", "user,restrict=on", "-semihosting-config", "enable=on,target=native", "-icount", "shift=5"]
_INSTRUCTIONS_PER_TICK = 50 / 32
"""The board's counter ticks every 50 ns, and an instruction takes 2**5 ns."""

_PRELUDE = r"""
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TICKS (*(volatile uint32_t *)0x49302018) /* COUNTER, among the FPGA's registers. */
#define LARGE __attribute__((section(".bss.NoInit.large"), aligned(32)))
#define COUNT(name, ...) do { \
        const uint32_t count_start = TICKS; \
        uint32_t count_ticks; \
        __asm__ volatile("" ::: "memory"); \
        __VA_ARGS__; \
        __asm__ volatile("" ::: "memory"); \
        count_ticks = TICKS - count_start; \
        printf("@count %lu %s\n", (unsigned long)count_ticks, name); \
    } while (0)

static inline void save(const char *name, const void *bytes, size_t size)
{
    char path[128];
    FILE *file;
    snprintf(path, sizeof path, "%s.saved", name);
    file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file)) {
        exit(EXIT_FAILURE);
    }
}
"""


class Measured(NamedTuple):
    instructions: dict[str, int]
    """By the name given to `COUNT`."""
    saved: dict[str, bytes]
    """By the name given to `save`."""
    printed: str


def measure(
    main: str,
    sources: Sequence[Path] = (),
    data: Mapping[str, bytes] | None = None,
    *,
    cpu: str = HELIUM,
    flags: Sequence[str] = ("-O2",),
    declarations: str = "",
) -> Measured:
    """Run `main`, the body of a C function, linked with `sources`. It sees the `*_model.h` beside them, and:

    COUNT("name", statement);     counts the statement's instructions, to within a few
    save("name", pointer, size);  hands bytes back
    static uint8_t big[N] LARGE;  a buffer in the 4 MiB of SRAM, not zeroed; other variables share 512 KiB
    const uint8_t KEY[];          each entry of `data`, aligned to 32 bytes; 32 MiB in all
    """
    headers = sorted({header.resolve() for source in sources for header in source.parent.glob("*_model.h")})
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        lines = [_PRELUDE, *(f'#include "{header}"' for header in headers)]
        for name, content in (data or {}).items():
            (folder / f"{name}.bin").write_bytes(content)
            assembly = rf".pushsection nn_model, \"a\"\n.balign 32\n{name}: .incbin \"{name}.bin\"\n.popsection"
            lines += [f'__asm__("{assembly}");', f"extern const uint8_t {name}[{len(content)}];"]
        lines += [declarations, "int main(void) {", main, "return 0;", "}\n"]
        (folder / "main.c").write_text("\n".join(lines), encoding="utf-8")
        files = ["main.c", *(str(source.resolve()) for source in (BOARD / "startup.c", *sources))]
        options = [f"-mcpu={cpu}", "-mfloat-abi=hard", "-std=c99", f"-I{BOARD}", *_WARNINGS, *flags, *_LINK]
        _run([TOOLS[0], *options, *files, "-lm", "-o", "main.elf"], folder)
        output = _run([TOOLS[1], *_QEMU, "-kernel", "main.elf"], folder).splitlines(keepends=True)
        saved = {path.stem: path.read_bytes() for path in folder.glob("*.saved")}
    counted = (line.rstrip().split(" ", 2) for line in output if line.startswith("@count "))
    instructions = {name: round(int(ticks) * _INSTRUCTIONS_PER_TICK) for _, ticks, name in counted}
    return Measured(instructions, saved, "".join(line for line in output if not line.startswith("@count ")))


def _run(command: list[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout
