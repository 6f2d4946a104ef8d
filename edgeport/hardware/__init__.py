"""NPUs and boards, as data."""

from edgeport.hardware.catalogue import DEFAULT_TARGET, all_targets, find_target, resolve, target_for
from edgeport.hardware.constraints import Constraints, Limit
from edgeport.hardware.target import StockFirmware, Target
from edgeport.options import parse_size

__all__ = [
    "DEFAULT_TARGET",
    "Constraints",
    "Limit",
    "StockFirmware",
    "Target",
    "all_targets",
    "find_target",
    "parse_size",
    "resolve",
    "target_for",
]
