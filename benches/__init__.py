"""Benchmarks: rtsim alone under pytest-benchmark, and against its peers."""
