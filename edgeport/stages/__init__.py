"""The stages of a conversion. Each takes a `Model` and returns a new one, so any of them can be run again by itself."""

from edgeport.stages.calibrate import calibrate, quantize
from edgeport.stages.compile import check_before_vela, compile, rewrite
from edgeport.stages.cut import cut
from edgeport.stages.front_end import load_network
from edgeport.stages.load import load, load_quantized
from edgeport.stages.lower import lower
from edgeport.stages.resize import resize
from edgeport.stages.verify import check_build, measure_accuracy, score, simulate

__all__ = [
    "calibrate",
    "check_before_vela",
    "check_build",
    "compile",
    "cut",
    "load",
    "load_network",
    "load_quantized",
    "lower",
    "measure_accuracy",
    "quantize",
    "resize",
    "rewrite",
    "score",
    "simulate",
]
