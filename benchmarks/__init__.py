"""Benchmarks of speed, quality and load. Speeds are compared as ratios within one run."""
