"""Execute a compiled model's command streams, and verify them against the int8 model."""

from edgeport.simulate.simulator import Simulator, reads_stale_table, run_command_stream
from edgeport.simulate.verification import MOST_SAMPLES, Verification, verify

__all__ = ["MOST_SAMPLES", "Simulator", "Verification", "reads_stale_table", "run_command_stream", "verify"]
