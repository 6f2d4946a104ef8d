"""edgeport beside the stock route. `python -m benchmarks --help` says how to run them."""
