"""Small int8 models, built by hand so that a test chooses every scale."""

import numpy as np

from edgeport.graph import Builder, Quant
from edgeport.hardware import find_target

U55 = find_target("ethos-u55-128")
U85 = find_target("ethos-u85-256")
PROBABILITY = Quant.of(1 / 256, -128)


def q(scale, zero_point=0):
    return Quant.of(scale, zero_point)


class Net(Builder):
    """`x` is the input."""

    def __init__(self, shape=(1, 8, 8, 8), quant=None, dtype="int8"):
        super().__init__()
        self.random = np.random.default_rng(0)
        self.x = self.input("x", shape, dtype, None if dtype == "float32" else quant or q(0.05, 3))

    def layer(self, x, channels=8, kernel=1, quant=None, **options):
        """A convolution whose results fill their range."""
        weights = self.random.integers(-127, 128, (channels, kernel, kernel, x.shape[3]))
        if x.is_float:
            return self.conv(x, weights / 127, **options)
        shift = 128 if x.dtype == "uint8" else 0
        quant = quant or q(0.06, shift - 5)
        scale = quant.scale / x.quant.scale / 73 / np.sqrt(weights[0].size)
        weights = self.constant((weights + shift).astype(x.dtype), q(scale, shift), "weights")
        bias = self.constant(np.zeros(channels, np.int32), q(scale * x.quant.scale), "bias")
        return self.conv(x, weights, bias, quant=quant, **options)

    def number(self, value):
        return self.constant(np.full(1, 127 * np.sign(value), np.int8), q(abs(value) / 127))

    def sigmoid(self, x):
        return self.op("LOGISTIC", x, quant=PROBABILITY if x.dtype == "int8" else q(1 / 256))

    def swish(self, x, quant=None, **options):
        return self.op("MUL", x, self.sigmoid(x), quant=quant or q(0.03, -118 if x.dtype == "int8" else 10), **options)

    def real(self, x):
        return self.op("DEQUANTIZE", x, dtype="float32")

    def stored(self, x, quant=None):
        return self.op("QUANTIZE", x, dtype="int8", quant=quant or q(0.03, -118))
