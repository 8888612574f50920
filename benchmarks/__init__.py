"""Timings against other libraries. Run one as `python -m benchmarks.<name>`."""
