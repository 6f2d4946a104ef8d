"""NPUs and boards, as data."""

from edgeport.targets.catalogue import DEFAULT_TARGET, all_targets, find_target
from edgeport.targets.overrides import resolve
from edgeport.targets.sizes import parse_size
from edgeport.targets.target import StockFirmware, Target

__all__ = ["DEFAULT_TARGET", "StockFirmware", "Target", "all_targets", "find_target", "parse_size", "resolve"]
