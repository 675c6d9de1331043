"""Benchmarks: `python -m loadtest.bench --help`. They use loopback only, and stop by themselves."""
