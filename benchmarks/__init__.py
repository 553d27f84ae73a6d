"""Measurements of reprogen itself. Run each as ``python -m benchmarks.NAME CORPUS``."""
