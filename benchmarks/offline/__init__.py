"""PCL on logs, beside behaviour cloning and d3rlpy: ``python -m benchmarks.offline``."""
