"""The two reasons why a simulation stops: a corrupt model, or a feature that is not modelled."""

from collections.abc import Iterator
from contextlib import contextmanager

from edgeport.errors import CannotRun


class Corrupt(Exception):
    """The NPU could not run this either. The text completes "The compiled model is corrupt: ..."."""


class NotModelled(Exception):
    """The NPU may well do this, but the simulator does not know how. The text names the command or mode."""


@contextmanager
def faults_as_errors() -> Iterator[None]:
    try:
        yield
    except Corrupt as fault:
        raise CannotRun(f"The compiled model is corrupt: {fault}.", "Compile it again from its int8 file.") from fault
    except NotModelled as fault:
        raise CannotRun(
            f"The simulator does not model {fault}.", "Run the int8 file here, and the compiled one on a board."
        ) from fault
