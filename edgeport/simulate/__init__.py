"""Execute a compiled model's command streams, and verify them against the int8 model."""

from edgeport.simulate.simulator import Simulator, run_command_stream

__all__ = ["Simulator", "run_command_stream"]
