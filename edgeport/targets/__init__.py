"""NPUs and boards, as data."""

from edgeport.targets.catalogue import DEFAULT_TARGET, all_targets, find_target
from edgeport.targets.target import Target

__all__ = ["DEFAULT_TARGET", "Target", "all_targets", "find_target"]
