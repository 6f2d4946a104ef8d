"""The harness that counts Cortex-M55 instructions in QEMU."""

import pytest

from benchmarks.instructions import TOOLS, measure
from tests.firmware.harness import require


def test_a_loop_of_known_length_is_counted_and_bytes_pass_both_ways():
    require(*TOOLS)
    main = r"""
        uint32_t turns = 500000;
        COUNT("a loop", __asm__ volatile("1: subs %0, #1\n\tbne 1b" : "+r"(turns) :: "cc"));
        save("echo", given + 1, sizeof given - 1);
        puts("done");
    """
    measured = measure(main, data={"given": b"\0\n\xff\r"})
    assert measured.instructions == {"a loop": pytest.approx(1_000_000, abs=10)}
    assert (measured.saved, measured.printed) == ({"echo": b"\n\xff\r"}, "done\n")
