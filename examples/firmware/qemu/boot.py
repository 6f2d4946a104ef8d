"""Boot the firmware in QEMU, and be its NPU and its camera: python boot.py FIRMWARE.elf PICTURE..."""

import struct
import subprocess
import sys
from pathlib import Path

from edgeport.errors import EdgeportError
from edgeport.samples import read_picture
from edgeport.simulate import run_command_stream

QEMU = ["qemu-system-arm", "-machine", "mps3-an547", "-display", "none", "-serial", "none", "-monitor", "none"]
QEMU += ["-nic", "user,restrict=on", "-semihosting-config", "enable=on,target=native", "-kernel"]


def serve(command, pictures=(), npu=run_command_stream, show=print):
    """Answer the requests of devices.c until the program ends, and return its exit status."""
    pictures = iter(pictures)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        try:
            for line in program.stdout:
                request, *numbers = line.split() or [b""]
                if request == b"@npu":
                    program.stdin.write(_infer(program.stdout, *map(int, numbers), npu))
                elif request == b"@camera":
                    program.stdin.write(_frame(next(pictures, None), int(numbers[0])))
                else:
                    show(line.decode(errors="replace").rstrip("\n"))
                program.stdin.flush()
        except BaseException:
            program.kill()
            raise
    return program.returncode


def _infer(stream, payload_size, weights_size, arena_size, cache_size, npu):
    payload, weights, arena = stream.read(payload_size), stream.read(weights_size), bytearray(stream.read(arena_size))
    try:
        npu(payload, [weights, arena, bytearray(cache_size)])
    except EdgeportError as error:
        print(f"NPU: {error.message}", file=sys.stderr)
        return b"\1"
    return b"\0" + arena


def _frame(path, room):
    if path is None:
        return bytes(4)
    pixels = read_picture(Path(path))
    if pixels.nbytes > room:
        sys.exit(f"{path} has more than the camera's {room // 3:,} pixels. Scale it down.")
    return struct.pack("<HH", pixels.shape[1], pixels.shape[0]) + pixels.tobytes()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        sys.exit(serve([*QEMU, sys.argv[1]], sys.argv[2:]))
    except EdgeportError as error:
        sys.exit(str(error))
    except FileNotFoundError:
        sys.exit("QEMU is not installed. On Debian or Ubuntu: apt install qemu-system-arm")
