"""Where verification looks into a simulation."""

from edgeport.graph import Array
from edgeport.simulate.hardware.memory import FeatureMap


class Probe:
    """Sees each operation's inputs, results and constants. This one leaves them alone; a subclass may correct them."""

    tagged = False
    """Whether regions need tags."""

    def load(self, source: FeatureMap) -> Array:
        return source.read()

    def convolving(self, weights: Array, bias: Array) -> None:
        """Called with decoded weights, as [out, height, width, in], and each output channel's bias."""

    def computed(self, values: Array, moved: bool) -> Array:
        """Called before a table or a transposition applies. `moved` says that the operation may be a mere copy."""
        return values

    def looked_up(self, values: Array, table: Array | None) -> Array:
        """Called after a table applies, with the table if it has 256 entries of 8 bits."""
        return values

    def store(self, target: FeatureMap, values: Array) -> None:
        target.write(values)
