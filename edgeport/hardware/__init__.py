"""NPUs and boards, as data."""

from edgeport.hardware.catalogue import DEFAULT_TARGET, all_targets, find_target
from edgeport.hardware.overrides import resolve
from edgeport.hardware.sizes import parse_size
from edgeport.hardware.target import StockFirmware, Target

__all__ = ["DEFAULT_TARGET", "StockFirmware", "Target", "all_targets", "find_target", "parse_size", "resolve"]
