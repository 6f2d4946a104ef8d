"""Changes a graph around its head: cuts it, drops classes, and rebuilds its outputs in another layout."""
