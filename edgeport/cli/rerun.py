"""The user's own command with a finding's fix applied, ready to paste."""

import shlex
from collections.abc import Sequence
from itertools import pairwise


def rerun_command(arguments: Sequence[str], options: Sequence[str]) -> str:
    """`arguments` are the words after `edgeport`. Each of `options` replaces an earlier use of the same flag."""
    flags = {word for word in options if word.startswith("--")}
    with_value = {flag for flag, following in pairwise(options) if flag in flags and following not in flags}
    kept = [
        word
        for previous, word in pairwise(["", *arguments])
        if word.partition("=")[0] not in flags and previous not in with_value
    ]
    return shlex.join(["edgeport", *kept, *options])
