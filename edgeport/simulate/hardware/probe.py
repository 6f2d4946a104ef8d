"""Where verification looks into a simulation."""

from typing import NamedTuple

from edgeport.graph import Array
from edgeport.simulate.hardware.memory import FeatureMap


class Filter(NamedTuple):
    weights: Array
    """[out, height, width, in], less their zero point."""
    bias: Array
    scales: Array
    """For each output channel, from the accumulator to the result."""


class Probe:
    """Sees each operation's inputs, results and constants. This one leaves them alone; a subclass may correct them."""

    tagged = False
    """Whether regions need tags."""

    def load(self, source: FeatureMap) -> Array:
        return source.read()

    def convolving(self, used: Filter) -> None:
        """Called with a convolution's constants, as they were decoded from memory."""

    def computed(self, values: Array, moved: bool) -> Array:
        """Called before a table or a transposition applies. `moved` says that the operation may be a mere copy."""
        return values

    def looked_up(self, values: Array, table: Array | None) -> Array:
        """Called after a table applies, with the table if it has 256 entries of 8 bits."""
        return values

    def store(self, target: FeatureMap, values: Array) -> None:
        target.write(values)
