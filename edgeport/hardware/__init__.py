"""NPUs and boards, as data."""

from edgeport.hardware.catalogue import DEFAULT_TARGET, all_targets, find_target, target_for
from edgeport.hardware.constraints import Constraints, Limit
from edgeport.hardware.overrides import resolve
from edgeport.hardware.target import StockFirmware, Target

__all__ = [
    "DEFAULT_TARGET",
    "Constraints",
    "Limit",
    "StockFirmware",
    "Target",
    "all_targets",
    "find_target",
    "resolve",
    "target_for",
]
